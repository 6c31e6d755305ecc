"""evaluate, predict and export, on one run."""

import csv
import json
import os
import shutil

import numpy as np
import pytest
import torch
from helpers import epoch, load_folder, result_of, run
from PIL import Image
from torchvision import transforms

import cropmill
from cropmill import UserError
from cropmill.models.codebook import AT_ONCE


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    cwd = tmp_path_factory.mktemp("trained")
    words = (
        "data=folder",
        f"data.root={photos}",
        "model=small_cnn",
        "data.image_size=28",
        "data.batch_size=9",
        "logger=csv",
    )
    run("train", *words, "trainer.max_epochs=8", "hydra.run.dir=r", cwd=cwd)
    return cwd / "r"


def table(path):
    return list(csv.DictReader(path.open(encoding="utf-8")))


def test_evaluate_repeats_the_runs_figure_on_any_number_of_devices(trained, photos, tmp_path, cli):
    (tmp_path / "one/red").mkdir(parents=True)
    shutil.copy(photos / "test/red/00.jpg", tmp_path / "one/red")
    shutil.copy(trained / "checkpoints/best.ckpt", tmp_path / "alone.ckpt")
    two = "trainer.devices=2", "trainer.accelerator=cpu"
    cli("evaluate", "ckpt=alone.ckpt", *two, "data.batch_size=4", "hydra.run.dir=own")
    expected = result_of(trained)["test"]
    assert result_of(tmp_path / "own")["test"]["loss"] == pytest.approx(expected["loss"], rel=1e-3)
    assert result_of(tmp_path / "own")["test"]["count"] == len(table(tmp_path / "own/predictions.csv")) == 9
    # More devices than images, only the last of the model's classes, and the image's own shape.
    cli("evaluate", "ckpt=alone.ckpt", *two, "data=folder", "data.root=one", "rectangular=true", "hydra.run.dir=few")
    assert (result_of(tmp_path / "few")["test"]["count"], result_of(tmp_path / "few")["test"]["top1"]) == (1, 1)


def test_one_table_over_several_test_sets_and_unrelated_classes_are_an_error(trained, photos, tmp_path, cli):
    words = "evaluate", "-m", f"ckpt={trained}", "data=folder,digits", f"data.root={photos}", "sweep.parallel=2"
    printed = cli(*words, "hydra.sweep.dir=s", status=1)
    assert "digits has the class '0', which the model doesn't know" in printed
    assert float(table(tmp_path / "s/summary.csv")[0]["test_top1"]) == result_of(trained)["test"]["top1"]


def test_scoring_among_a_datasets_own_classes_and_grouping_by_shape(trained, photos):
    from cropmill.jobs.evaluate import _Among, _by_shape, _matched
    from cropmill.runs.trained import Trained

    model, split = Trained.load(trained), load_folder(photos, "data.classes=[red,blue]").dataset.test
    images = torch.randn(2, 3, 28, 28)
    relabelled = _matched(model, split, restrict=True)
    among = _Among(model.network, model.spec.classes, relabelled.classes)
    assert torch.equal(among(images), model.network(images)[:, [0, 2]])
    assert set(relabelled.labels[relabelled.rows]) == {0, 1}
    groups = _by_shape(split, model.spec.preprocessing)
    assert sorted(row for own, _ in groups for row in own.rows) == split.rows.tolist()
    for own, preprocessing in groups:
        height, width = preprocessing.target.size
        assert all(
            0.85 < (height / width) / np.divide(*own.photos.size(row)) < 1.18 or max(height, width) == 56
            for row in own.rows
        )


def test_predict_labels_all_that_it_can_and_lists_the_rest(trained, photos, cli, tmp_path):
    folder = shutil.copytree(photos / "test", tmp_path / "=new")
    (folder / "blue/01.jpg").write_bytes((folder / "blue/01.jpg").read_bytes()[:700])
    (folder / "empty.png").touch()
    printed = cli("predict", f"ckpt={trained}", "input==new", "embeddings=e.npy", "data.eval_batch_size=4")
    assert "blue/01.jpg" in printed
    assert "empty.png: it is empty" in printed
    rows, embeddings, model = (
        table(tmp_path / "predictions.csv"),
        np.load(tmp_path / "e.npy"),
        cropmill.load_model(trained),
    )
    assert list(rows[0])[:5] == ["path", "label", "probability", "label_2", "probability_2"]
    assert rows[0]["path"] == "'=new/blue/00.jpg"
    images = epoch(load_folder(photos, "data.image_size=28").test_dataloader())[0][[0, *range(2, 9)]]
    chances, best = model(images).softmax(1).max(1)
    assert [row["label"] for row in rows] == [model.classes[n] for n in best]
    assert [float(row["probability"]) for row in rows] == pytest.approx(chances.tolist(), abs=2e-3)
    torch.testing.assert_close(model.head(torch.from_numpy(embeddings)), model(images), atol=1e-2, rtol=0)


def test_predict_takes_a_file_or_a_list(trained, photos, cli, tmp_path):
    shutil.copytree(photos / "test", tmp_path / "in")
    (tmp_path / "in/list.txt").write_bytes('\ufeffred\\00.jpg\r\n\r\n"in/blue/00.jpg"\r\n'.encode())
    (tmp_path / "in/list.csv").write_text("Notes;File name\nx;green/00.jpg\n")
    cli("predict", f"ckpt={trained}", "input=[in/list.txt,in/list.csv,in/red/01.jpg]", "output=out.jsonl", "top=1")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["path"] for row in rows] == ["in/red/00.jpg", "in/blue/00.jpg", "in/green/00.jpg", "in/red/01.jpg"]
    assert "would be overwritten" in cli(
        "predict", f"ckpt={trained}", "input=in/list.csv", "output=in/list.csv", status=1
    )


def test_a_list_finds_files_as_windows_and_macos_would(trained, photos, cli, tmp_path):
    (tmp_path / "in").mkdir()
    photo = shutil.copy(photos / "test/red/00.jpg", tmp_path / "in/Caf\u00e9.jpg")
    names = "CAFE\u0301.JPG", "Caf\u00e9", f"{tmp_path}/IN/cafe\u0301.jpg", "gone.jpg"
    (tmp_path / "in/list.txt").write_text("\n".join(names), "utf-8")
    assert "in/gone.jpg: it is missing" in cli("predict", f"ckpt={trained}", "input=in/list.txt")
    assert [tmp_path / row["path"] for row in table(tmp_path / "predictions.csv")] == [photo] * 3


def test_a_codebook_network_exports_for_any_batch_size(cli):
    import onnxruntime

    run("train", "model=codebook", "trainer.max_steps=3", "logger=csv", "hydra.run.dir=r", cwd=".")
    cli("export", "ckpt=r", "output=r.onnx")
    images = torch.randn(3 * AT_ONCE, 1, 8, 8)
    (logits,) = onnxruntime.InferenceSession("r.onnx").run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), cropmill.load_model("r")(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["onnx", "pt2", "safetensors"])
def test_an_export_and_its_metadata_alone_give_predicts_labels(kind, trained, photos, cli, tmp_path):
    cli("export", f"ckpt={trained}", f"format={kind}")
    cli("predict", f"ckpt={trained}", f"input={photos / 'test'}")
    path, rows = tmp_path / f"model.{kind}", table(tmp_path / "predictions.csv")
    assert str(photos).encode() not in path.read_bytes()
    if kind == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        metadata, model = (
            session.get_modelmeta().custom_metadata_map,
            lambda x: session.run(None, {"images": x.numpy()})[0],
        )
    elif kind == "pt2":
        metadata = {"classes": "", "preprocessing": ""}
        model = torch.export.load(path, extra_files=metadata).module()
    else:
        from safetensors import safe_open

        metadata, model = safe_open(path, "pt").metadata(), cropmill.load_model(path)
    classes, told = json.loads(metadata["classes"]), json.loads(metadata["preprocessing"])
    resize = transforms.Resize(
        int(told["size"][0] / told["crop_fraction"]), transforms.InterpolationMode(told["interpolation"])
    )
    steps = transforms.Compose(
        [
            resize,
            transforms.CenterCrop(told["size"]),
            transforms.ToTensor(),
            transforms.Normalize(told["mean"], told["std"]),
        ]
    )
    chances, best = (
        torch.as_tensor(model(torch.stack([steps(Image.open(row["path"])) for row in rows]))).softmax(1).max(1)
    )
    assert [classes[n] for n in best] == [row["label"] for row in rows]
    assert chances.tolist() == pytest.approx([float(row["probability"]) for row in rows], abs=0.01)


def test_an_export_that_differs_isnt_kept(trained, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "safetensors.torch.load_file",
        lambda path: {k: v * 2 for k, v in cropmill.load_model(trained).state_dict().items()},
    )
    assert "differ from the checkpoint's" in cli("export", f"ckpt={trained}", "format=safetensors", status=1)
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_strangers_checkpoint_runs_no_code(trained, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    def changed(change):
        stored = torch.load(trained / "checkpoints/best.ckpt", weights_only=True)
        change(stored["cropmill"])
        torch.save(stored, tmp_path / "theirs.ckpt")
        return tmp_path / "theirs.ckpt"

    for change, message in (
        (lambda spec: spec.update(extra=Trap()), "could run code"),
        (
            lambda spec: spec["architecture"].update(target="os.mkdir", options={"path": str(tmp_path / "sprung")}),
            "trust=os",
        ),
        (lambda spec: spec["preprocessing"].update(ops=["os.makedirs"]), "trust=os"),
        (lambda spec: spec.update(version=99), "newer cropmill"),
    ):
        with pytest.raises(UserError, match=message):
            cropmill.load_model(changed(change))
    assert not (tmp_path / "sprung").exists()


def test_the_library_has_no_global_side_effects(trained, tmp_path, monkeypatch):
    import logging
    import sys

    import hydra
    from hydra.core.global_hydra import GlobalHydra

    def state():
        return (
            dict(os.environ),
            list(sys.path),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            list(logging.root.handlers),
        )

    monkeypatch.chdir(tmp_path)
    (tmp_path / "theirs.yaml").write_text("own: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        before, theirs = state(), GlobalHydra.instance().hydra
        data, model = cropmill.load_data("aug=cutout"), cropmill.load_model(trained)
        assert len(epoch(data.train_dataloader())[0]) == 1280
        assert not model.training
        assert state() == before
        assert GlobalHydra.instance().hydra is theirs
        assert hydra.compose("theirs") == {"own": 1}
    assert os.listdir() == ["theirs.yaml"]  # noqa: PTH208
