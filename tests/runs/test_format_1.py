"""A run, an export and a pack of format 1, which release 0.1.0 made from the photos beside them in tests/format_1."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import REPOSITORY, TINY, epoch, load_folder, picture, result_of, rows_of, weights_of

import cropmill

HELD_OUT = {"blue/0.jpg", "blue/5.jpg", "green/3.jpg", "green/7.jpg", "red/2.jpg", "red/6.jpg"}


@pytest.fixture(autouse=True)
def stored(tmp_path):
    """The run's dataset has moved, as it has for anyone but its author."""
    shutil.copytree(REPOSITORY / "tests/format_1", tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "run/checkpoints").iterdir():
        checkpoint = torch.load(path, weights_only=True)
        checkpoint["cropmill"]["data"]["root"] = str(tmp_path / "photos")
        torch.save(checkpoint, path)


def held_out(folder):
    rows = rows_of(Path(folder, "predictions.csv"))
    return {"/".join(Path(row["path"]).parts[-2:]) for row in rows if row["split"] == "val"}


def test_its_weights_open(tmp_path):
    images, theirs = torch.randn(2, 3, 16, 16), weights_of(tmp_path / "run", "best")
    model = cropmill.load_model(tmp_path / "run")
    assert all(torch.equal(value, theirs[f"network.{key}"]) for key, value in model.state_dict().items())
    assert torch.equal(cropmill.load_model(tmp_path / "model.safetensors")(images), model(images))


@pytest.mark.parametrize("added", [0, 1, 5])
def test_it_keeps_its_split_in_a_grown_folder(added, quick, tmp_path):
    for number in range(added):
        picture(40, 40, number).save(f"photos/blue/0{number}.jpg")
    quick("evaluate", "ckpt=run", "hydra.run.dir=e")
    assert held_out("e") == HELD_OUT
    assert result_of(tmp_path / "e")["val"]["loss"] == pytest.approx(
        result_of(tmp_path / "run")["val"]["loss"], rel=1e-4
    )
    quick(
        "train",
        "data=folder",
        "data.root=photos",
        *TINY[2:],
        "model.init_from=run",
        "trainer.max_steps=1",
        "hydra.run.dir=c",
    )
    quick("evaluate", "ckpt=c", "hydra.run.dir=ce")
    assert held_out("ce") <= HELD_OUT | {f"blue/0{number}.jpg" for number in range(added)}


def test_a_split_that_cant_be_found_again_is_never_guessed(quick):
    shutil.copy("run/checkpoints/best.ckpt", "alone.ckpt")
    assert "doesn't list its hold-out" in quick("evaluate", "ckpt=alone.ckpt", status=1)
    Path("photos/red/7.jpg").unlink()
    assert "doesn't list its hold-out" in quick("evaluate", "ckpt=run", status=1)


def test_it_resumes(quick, tmp_path):
    assert "Resuming at step 12" in quick("train", "resume=run", "data.root=photos", "trainer.max_epochs=4")
    assert result_of(tmp_path / "run")["steps"] == 16
    for ckpt in "run/checkpoints/last.ckpt", "run/earlier/step-12/best.ckpt":
        quick("evaluate", f"ckpt={ckpt}", f"hydra.run.dir=e/{ckpt}")
        assert held_out(f"e/{ckpt}") == HELD_OUT
    assert "finished" in quick("report", "runs=run")


def test_its_pack_opens_and_is_known_for_the_runs_images(quick, tmp_path):
    packed, source = load_folder(tmp_path / "pack", kind="pack"), load_folder(tmp_path / "photos")
    ours, theirs = epoch(packed.val_dataloader()), epoch(source.val_dataloader())
    assert torch.equal(ours[2], theirs[2])
    assert (ours[0] - theirs[0]).abs().mean() < 0.02
    quick("evaluate", "ckpt=run", "data=pack", "data.root=pack", "hydra.run.dir=e")
    assert (held_out("e"), result_of(tmp_path / "e")["trained_on"]) == (HELD_OUT, 18)


def test_it_resumes_in_the_middle_of_an_epoch(quick, tmp_path):
    stored = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    stored["state"] |= {"batch": 1, "step": 13}  # as if it had been stopped one step into a fourth epoch
    torch.save(stored | {"global_step": 13}, "run/checkpoints/last.ckpt")
    quick("train", "resume=run", "data.root=photos", "trainer.max_epochs=4")
    counts = {int(value) for key, value in weights_of(tmp_path / "run").items() if key.endswith("batches_tracked")}
    assert counts == {12 + 3}
