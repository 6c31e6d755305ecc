"""Folds, and groups that are never split up."""

import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import TINY, load, load_folder, make_photos, result_of, rows_of

from cropmill import UserError


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Twelve patients with five photos each. The table spells one of them in two ways."""
    root = tmp_path_factory.mktemp("clinic")
    make_photos(root, 20)
    rows = ["Image;Label;Patient ID"]
    for number, path in enumerate(sorted(root.glob("*/*.jpg"))):
        new = path.rename(path.with_name(f"p{number % 12:02}_{number}.jpg"))
        rows.append(f"{new.relative_to(root)};{path.parent.name};{number % 12}{'.0' * (number == 3)}")
    (root / "train.csv").write_text("\n".join(rows))
    return root


def patients(split):
    return {split.photos.name(row).rpartition("/")[2][:3] for row in split.rows.tolist()}


@pytest.mark.parametrize("split_seed", range(3))
def test_folds_are_stratified_and_hold_each_image_out_once(split_seed):
    datasets = [
        load("data.folds=5", f"data.fold={n}", f"data.split_seed={split_seed}", f"seed={n}").dataset for n in range(5)
    ]
    everything = load("data.val_fraction=0").dataset.train
    assert np.array_equal(np.sort(np.concatenate([own.val.rows for own in datasets])), everything.rows)
    for own in datasets:
        assert np.array_equal(np.setdiff1d(everything.rows, own.val.rows), own.train.rows)
        assert np.abs(own.val.class_counts - everything.class_counts / 5).max() < 1
    assert not np.array_equal(datasets[0].val.rows, load("data.folds=5", "data.split_seed=9").dataset.val.rows)


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        ("csv", "data.group_column=patient_id"),
        ("folder", "data.group_column=patient_id"),
        ("folder", r"data.group_pattern=p(\d+)_"),
    ],
)
def test_a_group_is_on_one_side_of_every_fold_and_of_the_hold_out(kind, how, clinic):
    folds = [load_folder(clinic, how, "data.folds=4", f"data.fold={n}", kind=kind).dataset for n in range(4)]
    assert set(Counter(name for own in folds for name in patients(own.val)).values()) == {1}
    assert sum(len(own.val) for own in folds) == 60
    plain = load_folder(clinic, how, "data.val_fraction=0.25", kind=kind).dataset
    assert len(plain.val) == 15
    for own in plain, *folds:
        assert patients(own.train).isdisjoint(patients(own.val))
    ungrouped = load_folder(clinic, "data.val_fraction=0.25", kind=kind).dataset
    assert patients(ungrouped.train) & patients(ungrouped.val)


def test_copies_stay_in_one_fold(clinic, tmp_path):
    root = shutil.copytree(clinic, tmp_path / "photos", ignore=shutil.ignore_patterns("*.csv"))
    for path in sorted(root.glob("*/*.jpg"))[::3]:
        shutil.copy(path, path.with_stem(f"{path.stem}_copy"))
    for fold in range(3):
        dataset = load_folder(root, "data.folds=3", f"data.fold={fold}").dataset
        train, val = ({own.photos.digest(row) for row in own.rows.tolist()} for own in (dataset.train, dataset.val))
        assert train.isdisjoint(val)


def test_a_group_that_the_test_has_leaves_the_training_images(clinic, tmp_path):
    root = shutil.copytree(clinic, tmp_path / "photos")
    header, first, *rest = (root / "train.csv").read_text().splitlines()
    (root / "test.csv").write_text(f"{header}\n{first}")
    (root / "train.csv").write_text("\n".join([header, *rest]))
    dataset = load_folder(root, "data.group_column=patient_id", kind="csv").dataset
    assert patients(dataset.test).isdisjoint(patients(dataset.train) | patients(dataset.val))
    assert "left 4 image(s) out of train" in dataset.notes[0]
    (root / "test.csv").write_text("\n".join([header, first, *rest[:11]]))
    (root / "train.csv").write_text("\n".join([header, *rest[11:]]))
    with pytest.raises(UserError, match="too many to leave out"):
        load_folder(root, "data.group_column=patient_id", kind="csv")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("data.folds=5 data.fold=5", "numbered 0 to 4"),
        ("data.fold=1", "it needs data.folds"),
        ("data.folds=5 data.val_fraction=0.2", "data.folds takes its place"),
        ("data.group_column=patient", "is 'patient', but .* has no such column"),
        ("data.group_column=patient_id data.folds=13", "12 groups to hold out"),
        ("data.group_pattern=q[0-9]", "finds nothing in 'blue/p00_0.jpg'"),
        ("data.group_pattern=p(", "isn't a regular expression"),
        ("data.group_pattern=p data.group_column=patient_id", "not both"),
    ],
)
def test_what_is_refused(words, message, clinic):
    with pytest.raises(UserError, match=message):
        load_folder(clinic, *words.split(), kind="csv")


def test_the_out_of_fold_score_is_that_of_the_pooled_predictions(photos, quick, tmp_path):
    root = shutil.copytree(photos, tmp_path / "photos")
    make_photos(root / "val", 2, seed=50)
    words = "data=folder", "data.root=photos", *TINY, "trainer.max_steps=3", "test.enabled=false"
    printed = quick("train", "-m", *words, "data.folds=4", "data.fold=range(4)", "hydra.sweep.dir=s")
    assert "own val isn't used" in printed
    pooled = [row for n in range(4) for row in rows_of(tmp_path / f"s/{n}/predictions.csv")]
    assert sorted(row["path"] for row in pooled) == sorted(map(str, root.glob("train/*/*")))
    (summary,) = rows_of(tmp_path / "s/summary.csv")
    assert float(summary["out_of_fold_top1"]) == pytest.approx(
        np.mean([row["label"] == row["true_label"] for row in pooled])
    )
    assert (summary["n"], summary["test_top1"]) == ("4", "")

    quick("evaluate", "ckpt=s/1", "split=val", "hydra.run.dir=e")
    assert result_of(tmp_path / "e")["val"]["loss"] == pytest.approx(
        result_of(tmp_path / "s/1")["val"]["loss"], rel=1e-3
    )
    quick("train", "resume=s/1", "test.enabled=true")
    assert (
        Counter(row["split"] for row in rows_of(tmp_path / "s/1/predictions.csv"))["test"]
        == result_of(tmp_path / "s/1")["test"]["count"]
        == 9
    )
