"""Real runs, through the command line."""

import csv
import json
import re
import shlex
import subprocess
import sys

import pytest
import torch
import yaml
from helpers import REPOSITORY, epoch, load, result_of, weights_of

import cropmill

QUICK = "logger=csv", "trainer.max_steps=6"


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("default")
    done = subprocess.run(
        [sys.executable, REPOSITORY / "train.py"], cwd=cwd, capture_output=True, text=True, check=True
    )
    (folder,) = (cwd / "outputs").iterdir()
    return folder, done


def test_the_default_run_learns_the_digits_and_says_little(default_run):
    folder, done = default_run
    result = result_of(folder)
    assert result["status"] == "finished"
    assert result["test"]["top1"] >= 0.97
    assert result["test"]["calibration_error"] < 0.03
    assert (result["val"]["count"], result["test"]["count"]) == (144, 359)
    assert done.stderr == ""
    assert len(done.stdout.splitlines()) < 30
    assert f"Run folder: outputs/{folder.name}" in done.stdout
    assert (folder.parent.parent / re.search(r"wandb sync (\S+)", done.stdout)[1]).is_dir()
    assert {"config.yaml", "metrics.csv", "report.html", "run.json"} < {path.name for path in folder.iterdir()}


def test_the_test_figure_is_that_of_the_best_checkpoint(default_run):
    folder, _ = default_run
    model, (images, labels, _) = cropmill.load_model(folder), epoch(load().test_dataloader())
    assert not model.training
    assert model.classes == list("0123456789")
    assert torch.nn.functional.cross_entropy(model(images), labels).item() == pytest.approx(
        result_of(folder)["test"]["loss"], rel=1e-4
    )
    scores = [float(row["val/top1"]) for row in csv.DictReader((folder / "metrics.csv").open()) if row["val/top1"]]
    assert len(scores) == 20
    assert max(scores) == pytest.approx(result_of(folder)["val"]["top1"], rel=1e-5)


def test_a_run_records_how_it_was_made(default_run):
    folder, _ = default_run
    record, config = json.loads((folder / "run.json").read_text()), yaml.safe_load((folder / "config.yaml").read_text())
    assert shlex.split(record["command"]) == ["cropmill", "train"]
    assert record["attempts"][0]["packages"]["torch"] in torch.__version__
    assert (config["optim"]["lr"], config["data"]["compile"], config["format"]) == (0.1, False, 2)
    assert config["trainer"]["precision"] is not None


def test_a_new_run_never_overwrites_an_old_one(default_run, cli):
    folder, _ = default_run
    before = (folder / "result.json").read_bytes()
    assert "already holds a run" in cli("train", f"hydra.run.dir={folder}", status=1)
    assert "has finished" in cli("train", f"resume={folder}")
    assert (folder / "result.json").read_bytes() == before


def test_starting_from_another_runs_weights_with_a_new_head(default_run, tmp_path, cli):
    folder, _ = default_run
    words = f"model.init_from={folder}", "model.freeze=true", "data.classes=[1,2,3]", "optim.ema=0.9", "test.tta=flip"
    printed = cli(
        "train", *words, "logger=tensorboard", "trainer.max_epochs=50", "trainer.patience=2", "hydra.run.dir=r"
    )
    theirs, ours, result = weights_of(folder, "best"), weights_of(tmp_path / "r"), result_of(tmp_path / "r")
    assert all(torch.equal(ours[key], theirs[key]) for key in theirs if "head" not in key)
    assert len(ours["network.head.bias"]) == 3
    assert result["val"]["top1"] > 0.9
    assert result["weights"] in ("raw", "ema")
    assert "(TTA: flip)" in printed
    assert "Stopped early" in printed

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(tmp_path / "r/tensorboard")).Reload()
    assert events.Scalars("test/top1")[0].value == pytest.approx(result["test"]["top1"])
    assert events.Scalars("val_ema/top1")


def test_a_diverging_run_stops_with_its_step_and_causes(tmp_path, cli):
    printed = cli("train", "logger=csv", "optim.lr=1e30", "hydra.run.dir=r", status=1)
    assert re.search(
        r"error: the loss has been NaN or infinite since step [2-5]\. Likely causes: too high a learning rate", printed
    )
    assert "Traceback" not in printed
    assert result_of(tmp_path / "r")["status"] == "failed"


def test_without_validation_the_last_weights_are_kept(photos, tmp_path, cli):
    words = (
        "data=folder",
        f"data.root={photos / 'train'}",
        "data.val_fraction=0",
        "model=small_cnn",
        "data.image_size=16",
    )
    cli("train", *words, *QUICK, "data.batch_size=8", "hydra.run.dir=r")
    assert result_of(tmp_path / "r")["val"] is result_of(tmp_path / "r")["test"] is None
    torch.testing.assert_close(weights_of(tmp_path / "r", "best"), weights_of(tmp_path / "r"))


def test_the_learning_rate_finder(tmp_path, cli):
    printed = cli("find-lr", "steps=60", "hydra.run.dir=r")
    assert 1e-4 < result_of(tmp_path / "r")["suggested_lr"] < 1
    assert "optim.lr=" in printed
    assert "<polyline" in (tmp_path / "r/report.html").read_text()
