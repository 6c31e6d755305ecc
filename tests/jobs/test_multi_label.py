import csv
import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TINY, epoch, load_folder, result_of, rows_of, run
from PIL import Image
from shard_files import write_members, write_parquet
from sklearn.metrics import accuracy_score, average_precision_score, f1_score

import cropmill
from cropmill import UserError
from cropmill.data import Split
from cropmill.data.splitting.holdout import hold_out
from cropmill.training.multi_label_metrics import MultiLabelOutcomes, sigmoid

NAMES = ["blue", "green", "red"]
WORDS = "data=csv", "data.multi_label=true", *TINY, "model.pretrained=false", "aug=crop_flip", "data.batch_size=16"


def put(folder, count, seed):
    """Each label brightens its own channel."""
    rng, rows = np.random.default_rng(seed), {}
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        flags = rng.random(3) < (0.5, 0.4, 0.3)
        pixels = rng.integers(0, 160, (16, 16, 3)) + flags[::-1] * rng.integers(5, 90, 3)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{seed}_{number}.png")
        rows[f"{seed}_{number}.png"] = [name for name, flag in zip(NAMES, flags, strict=True) if flag]
    return rows


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def labels_in(root, *words, kind="csv"):
    split = load_folder(root, "data.multi_label=true", "data.val_fraction=0", *words, kind=kind).dataset.train
    return [[split.classes[n] for n in np.flatnonzero(split.labels[row])] for row in split.rows]


@pytest.mark.parametrize(
    "join", [" ".join, "|".join, ", ".join, ";".join, str, json.dumps, lambda own: json.dumps({"choices": own})]
)
def test_a_list_in_a_cell(join, tmp_path):
    rows = put(tmp_path, 12, 0)
    write(tmp_path / "train.csv", ("file", "tags"), ((name, join(own)) for name, own in rows.items()))
    assert labels_in(tmp_path) == list(rows.values())


def test_flags_repeated_rows_and_shards_give_the_same_labels(tmp_path):
    rows = {name: own for name, own in put(tmp_path, 20, 0).items() if own}
    expected, flags = list(rows.values()), [[int(label in own) for label in NAMES] for own in rows.values()]
    write(tmp_path / "train.csv", ("file", *NAMES), ((name, *own) for name, own in zip(rows, flags, strict=True)))
    assert labels_in(tmp_path) == expected
    assert labels_in(tmp_path, "data.label_column=[blue,red]") == [[n for n in own if n != "green"] for own in expected]
    write(tmp_path / "train.csv", ("file", "label"), ((name, f"so {label}") for name in rows for label in rows[name]))
    assert labels_in(tmp_path) == [[f"so {label}" for label in own] for own in expected]
    denied = ((name, label, int(label in own)) for name, own in rows.items() for label in NAMES)
    write(tmp_path / "train.csv", ("file", "label", "Confidence"), denied)
    assert labels_in(tmp_path) == expected
    write(tmp_path / "train.csv", (), ((f"gs://bucket/{name}", *own) for name, own in rows.items()))
    assert labels_in(tmp_path) == expected

    files = [((tmp_path / name).read_bytes(), None) for name in rows]
    features = {"labels": {"_type": "List", "feature": {"_type": "ClassLabel", "names": NAMES}}}
    write_parquet(
        tmp_path / "a.parquet", files, features, {"labels": [list(map(NAMES.index, own)) for own in expected]}
    )
    assert labels_in(tmp_path, kind="parquet") == expected
    with pytest.raises(UserError, match=r"a\.parquet, row \d+: .*data\.multi_label=true"):
        load_folder(tmp_path, kind="parquet")
    members = [(f"{n}.png", data) for n, (data, _) in enumerate(files)]
    write_members(
        tmp_path / "a.tar",
        members + [(f"{n}.json", json.dumps({"labels": own}).encode()) for n, own in enumerate(flags)],
    )
    assert labels_in(tmp_path, kind="webdataset") == [[str(NAMES.index(label)) for label in own] for own in expected]


def test_the_separator_is_the_training_tables_or_is_asked_for(tmp_path):
    names = list(put(tmp_path, 4, 0))
    write(tmp_path / "train.csv", ("file", "label"), zip(names, ["a b|c", "c", "a b"], strict=False))
    write(tmp_path / "test.csv", ("file", "label"), [(names[3], "a b")])
    assert load_folder(tmp_path, "data.multi_label=true", kind="csv").dataset.test.label_of(0) == "a b"
    assert "If it is a list of labels" in "".join(load_folder(tmp_path, kind="csv").dataset.notes)
    write(tmp_path / "train.csv", ("file", "label"), zip(names, ["a b|c, d", "c, d", "a b"], strict=False))
    with pytest.raises(UserError, match=r"'data\.label_separator=\|'"):
        labels_in(tmp_path)
    assert labels_in(tmp_path, "data.label_separator=|") == [["a b", "c, d"], ["c, d"], ["a b"]]


def test_one_stray_cell_changes_no_other_rows_labels(tmp_path):
    names = list(put(tmp_path, 4, 0))
    write(tmp_path / "train.csv", ("file", "label"), zip(names, ["a b", "a", "b", "b a;"], strict=True))
    with pytest.raises(UserError, match="label_separator=space"):
        labels_in(tmp_path)
    assert labels_in(tmp_path, "data.label_separator=space")[0] == ["a", "b"]
    rows = [[name, "1.0E+00", "0", n % 2] for n, name in enumerate(names)]
    write(tmp_path / "train.csv", ("file", *NAMES), rows)
    assert labels_in(tmp_path) == [["blue"], ["blue", "red"]] * 2
    rows[1][1] = "n/a"
    write(tmp_path / "train.csv", ("file", *NAMES), rows)
    with pytest.raises(UserError, match="row 3: 'blue' is 'n/a'"):
        labels_in(tmp_path)


@pytest.mark.parametrize("seed", range(5))
def test_the_hold_out_has_its_share_of_every_label(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random((1000, 12)) < np.geomspace(0.008, 0.5, 12)
    split = Split(np.zeros((1000, 1, 1), np.uint8), labels, list("abcdefghijkl"))
    rest, held = hold_out(split, 0.2, seed)
    assert sorted([*rest.rows, *held.rows]) == list(range(1000))
    assert abs(len(held) - 200) <= 20
    assert (held.class_counts[split.class_counts > 2] > 0).all()
    assert (np.abs(held.class_counts - 0.2 * split.class_counts) <= 1 + 0.02 * split.class_counts).all()


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns_and_no_threshold_does_better(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random((200, 5)) < (0.02, 0.2, 0.3, 0.5, 0.9)
    labels[0] = True
    logits = (rng.normal(size=labels.shape) + labels).round(1)  # with ties
    outcomes = MultiLabelOutcomes(np.arange(200), labels, logits)
    guesses, scores = sigmoid(logits) >= outcomes.thresholds, outcomes.summary()
    assert scores["map"] == pytest.approx(average_precision_score(labels, logits))
    assert scores["exact_match"] == accuracy_score(labels, guesses)
    for average in "macro", "micro":
        assert scores[f"f1_{average}"] == pytest.approx(f1_score(labels, guesses, average=average))
    best = max(f1_score(labels[:, 2], logits[:, 2] >= cut) for cut in np.unique(logits[:, 2]))
    assert f1_score(labels[:, 2], guesses[:, 2]) == pytest.approx(best)


def test_mixup_blends_each_images_labels_with_its_partners(tmp_path):
    write(
        tmp_path / "train.csv", ("file", "tags"), ((name, " ".join(own)) for name, own in put(tmp_path, 16, 0).items())
    )
    words = "data.multi_label=true", "data.val_fraction=0", "data.batch_size=16", "aug=center_crop"
    plain, flags, _ = epoch(load_folder(tmp_path, *words, kind="csv").train_dataloader())
    mixed, labels, _ = epoch(load_folder(tmp_path, *words, "aug.mixup=1", kind="csv").train_dataloader())
    towards = (plain.roll(1, 0) - plain).flatten(1)
    shares = ((mixed - plain).flatten(1) * towards).sum(1, keepdim=True) / towards.square().sum(1, keepdim=True)
    torch.testing.assert_close(labels, flags.lerp(flags.roll(1, 0), shares), atol=1e-4, rtol=0)
    assert 0.1 < shares.mean() < 0.9


def as_arrays(rows, column):
    flags = np.array([[name in row[column].split("|") for name in NAMES] for row in rows])
    return flags, np.array([[float(row[f"probability_{name}"]) for name in NAMES] for row in rows])


def test_from_a_table_to_an_export(quick, tmp_path):
    for split, count, seed in ("train", 200, 0), ("test", 41, 1):
        rows = put(tmp_path / "set/images", count, seed)
        write(tmp_path / f"set/{split}.csv", ("file", "tags"), ((name, " ".join(own)) for name, own in rows.items()))
    words = (
        "trainer.max_epochs=4",
        "optim.lr=0.02",
        "data.val_fraction=0.2",
        "aug.mixup=0.2",
        "optim.ema=0.5",
        "metrics=f1",
    )
    assert "mAP" in quick("train", *WORDS, "data.root=set", *words, "hydra.run.dir=r")
    result, rows = result_of(tmp_path / "r"), rows_of(tmp_path / "r/predictions.csv")
    thresholds = [result["thresholds"][name] for name in NAMES]
    assert result["test"]["map"] > 0.75  # chance is 0.4
    assert result["monitor"] == {"name": "val/map", "mode": "max", "value": pytest.approx(result["val"]["map"])}
    for split in "val", "test":
        truth, chances = as_arrays(own := [row for row in rows if row["split"] == split], "true_labels")
        assert np.array_equal(as_arrays(own, "labels")[0], chances >= thresholds)
        assert result[split]["map"] == pytest.approx(average_precision_score(truth, chances))
        assert result[split]["f1_macro"] == pytest.approx(f1_score(truth, chances >= thresholds, average="macro"))
        assert result[split]["f1"] == pytest.approx(f1_score(truth, chances > 0.5, average="macro"))
    assert "average precision" in (tmp_path / "r/report.html").read_text()
    assert "val mAP" in quick("report", "runs=r")

    quick("predict", "ckpt=r", "input=set/test.csv")
    assert [row["labels"] for row in rows_of(tmp_path / "predictions.csv")] == [row["labels"] for row in own]
    quick("export", "ckpt=r")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    images = cropmill.load_model(tmp_path / "r").preprocess([row["path"] for row in own]).numpy()
    stated = json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    assert np.array_equal(sigmoid(session.run(None, {"images": images})[0]) >= stated, chances >= thresholds)

    quick("pack", "data=csv", "data.root=set", "data.multi_label=true", "output=pack")
    run(
        "evaluate",
        "ckpt=r",
        "data=pack",
        "data.root=pack",
        "trainer=cpu",
        "trainer.devices=2",
        "hydra.run.dir=e",
        cwd=tmp_path,
    )
    scores = {key: result["test"][key] for key in ("map", "f1_macro", "f1_micro", "count")}
    assert {key: result_of(tmp_path / "e")["test"][key] for key in scores} == pytest.approx(scores)
    quick("train", *WORDS, "data.root=set", "module=distil", "module.teacher=r", "trainer.max_steps=2", "data.folds=3")


def test_what_cant_apply_is_refused(quick, photos):
    words = "train", *WORDS[1:], "data=folder", f"data.root={photos}"
    assert "exactly one label" in quick(*words, status=1)
    assert "for one label an image" in quick(*words, "optim.loss=cross_entropy", status=1)
