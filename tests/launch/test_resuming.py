"""Stopping runs in every way, and going on."""

import csv
import os
import resource
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import torch
import yaml
from helpers import command, result_of, run, weights_of

# Dropout, mixup, accumulation with a short last step, a moving average, and a save at every third step.
RUN = (
    "train", "logger=csv", "trainer.accelerator=cpu", "aug=usual", "aug.mixup=0.4", "model.dropout=0.2",
    "optim.ema=0.9", "data.batch_size=48", "trainer.accumulate_grad_batches=3", "trainer.max_epochs=6",
    "checkpoint.every_n_steps=3", "trainer.log_every_n_steps=4",
)  # fmt: skip


def rows_of(folder):
    timings = "seconds", "images_per_second", "data_wait"
    return [
        {k: v for k, v in row.items() if k not in timings} for row in csv.DictReader((folder / "metrics.csv").open())
    ]


def stop_after(rows, number, *words, cwd, whom=lambda top: [top]):
    """Start a command, and signal it once metrics.csv is longer than `rows`. No process may outlive it."""
    process = subprocess.Popen(command(*words), cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    metrics = cwd / "r/metrics.csv"
    while not (metrics.exists() and metrics.read_text().count("\n") > rows):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)
    top = psutil.Process(process.pid)
    family = top.children(recursive=True)
    for member in whom(top):
        member.send_signal(number)
    printed = process.communicate(timeout=60)[0]
    _, alive = psutil.wait_procs(family, timeout=3)
    assert not [member for member in alive if member.status() != psutil.STATUS_ZOMBIE]
    return process.returncode, printed


@pytest.mark.parametrize("devices", [1, 2])
def test_a_killed_or_interrupted_run_ends_with_the_same_bits(devices, tmp_path, cli):
    cli(*RUN, f"trainer.devices={devices}", "hydra.run.dir=whole")
    everyone = lambda top: [top, *top.children(recursive=True)]  # noqa: E731
    stop_after(4, signal.SIGKILL, *RUN, f"trainer.devices={devices}", "hydra.run.dir=r", cwd=tmp_path, whom=everyone)
    # One process: only the command is signalled. Two: only the last rank is, and the other must agree.
    last = lambda top: [top if devices == 1 else top.children(recursive=True)[-1]]  # noqa: E731
    status, printed = stop_after(10, signal.SIGTERM, "train", "resume=r", cwd=tmp_path, whom=last)
    assert status == 128 + signal.SIGTERM
    assert "To go on: cropmill train resume=r" in printed
    assert result_of(tmp_path / "r")["status"] == "interrupted"
    (tmp_path / "r").rename(tmp_path / "moved")
    cli("train", "resume=moved")
    for name in "last", "best":
        torch.testing.assert_close(
            weights_of(tmp_path / "moved", name), weights_of(tmp_path / "whole", name), rtol=0, atol=0
        )
    assert rows_of(tmp_path / "moved") == rows_of(tmp_path / "whole")
    assert result_of(tmp_path / "moved")["test"] == result_of(tmp_path / "whole")["test"]
    assert result_of(tmp_path / "moved")["test"]["count"] == 359


def test_workers_die_with_their_command(tmp_path):
    stop_after(1, signal.SIGKILL, *RUN, "trainer.devices=2", "trainer.max_epochs=999", "hydra.run.dir=r", cwd=tmp_path)
    assert result_of(tmp_path / "r")["status"] == "running"


@pytest.fixture(scope="module")
def short_run(photos, tmp_path_factory):
    cwd = tmp_path_factory.mktemp("short")
    shutil.copytree(photos, cwd / "photos")
    words = (
        "data=folder",
        "data.root=photos",
        "model=small_cnn",
        "data.image_size=16",
        "data.batch_size=4",
        "logger=csv",
    )
    run("train", *words, "trainer.max_steps=4", "hydra.run.dir=r", cwd=cwd)
    return cwd


@pytest.fixture
def cwd(short_run, tmp_path):
    return shutil.copytree(short_run, tmp_path, dirs_exist_ok=True)


def test_a_run_goes_on_for_longer_on_other_devices_with_its_data_moved(cwd):
    assert (result_of(cwd / "r")["val"]["count"], result_of(cwd / "r")["steps"]) == (3, 4)
    run(
        "train",
        "resume=r",
        "trainer.max_epochs=3",
        "trainer.devices=2",
        "trainer.accelerator=cpu",
        "data.root=photos",
        "data.eval_batch_size=1",
        cwd=cwd,
    )
    result = result_of(cwd / "r")
    assert (result["steps"], result["val"]["count"], result["test"]["count"]) == (18, 3, 9)
    assert [row["step"] for row in rows_of(cwd / "r") if row["val/top1"]] == ["4", "6", "12", "18"]


def test_changed_data_is_refused(cwd, cli):
    (cwd / "photos/train/red/07.jpg").unlink()
    assert "aren't those that this run began with" in cli(
        "train", "resume=r", "trainer.max_steps=9", "data.root=photos", status=1
    )
    assert result_of(cwd / "r")["test"]["count"] == 9  # the refusal took nothing away


@pytest.mark.parametrize("override", ["optim.lr=0.5", "data.batch_size=8", "seed=3", "aug=cutout", "model=resnet20"])
def test_an_override_that_would_invalidate_the_run_is_refused_by_name(override, cwd, cli):
    assert f"error: {override.partition('=')[0]} can't change when resuming" in cli(
        "train", "resume=r", override, status=1
    )


def test_a_full_disk_is_loud_and_leaves_the_last_checkpoint_whole(cwd):
    before = (cwd / "r/checkpoints/last.ckpt").read_bytes()
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)  # noqa: E731
    printed = run("train", "resume=r", "trainer.max_steps=9", cwd=cwd, status=1, preexec_fn=limit)
    assert "error: cannot write" in printed
    assert "Traceback" not in printed
    assert (cwd / "r/checkpoints/last.ckpt").read_bytes() == before
    assert sorted(os.listdir(cwd / "r/checkpoints")) == ["best.ckpt", "last.ckpt"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("group", "key", "value"),
    [
        ("model", "_target_", "os.system"),
        ("data", "_target_", "cropmill.data.sources.csv.os.system"),
        ("aug", "train", [{"RandomApply": {"transforms": ["os.system"]}}]),
    ],
)
def test_a_strangers_run_folder_runs_no_code(group, key, value, cwd, cli):
    config = yaml.safe_load((cwd / "r/config.yaml").read_text()) | {"trust": ["os"]}
    config[group][key] = value
    (cwd / "r/config.yaml").write_text(yaml.safe_dump(config))
    assert "os.system, which isn't part of cropmill" in cli("train", "resume=r", "trainer.max_steps=9", status=1)
