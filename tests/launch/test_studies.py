"""Warm starts, sweeps that grow, `from=`, and the record of the user's own code."""

import json
import os
import shlex
import signal
import subprocess
import time

import psutil
import pytest
import torch
from helpers import TINY, command, result_of, rows_of, run, weights_of

from cropmill.launch import slots
from cropmill.runs.folder import RunFolder

SHORT = "train", "logger=csv", "trainer.accelerator=cpu", "trainer.max_steps=3", "model.width=4"
NETWORK = """
from torch import nn
from parts import activation

def network(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), activation(), nn.Linear(16, num_classes))
"""
SPY = """
import json, os, psutil
from pytorch_lightning import Callback
from cropmill.data.decoding.encoded import EncodedPhotos

class Spy(Callback):
    def __init__(self, run):
        self.run, self.decoded, read = run, [], EncodedPhotos.read
        EncodedPhotos.read = lambda own, index, *args: self.decoded.append(own.name(index)) or read(own, index, *args)
        if run.settings.seed == 2:
            os.kill(os.getpid(), 9)

    def on_train_end(self, *_):
        facts = {"decoded": self.decoded, "servers_threads": psutil.Process().parent().num_threads()}
        (self.run.folder.path / "spy.json").write_text(json.dumps(facts))
"""


def assert_same_bits(first, second):
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)


def test_forked_jobs_share_their_decoding_crash_alone_and_give_the_bits_of_a_lone_run(photos, tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    words = (
        "train",
        "data=folder",
        f"data.root={photos}",
        *TINY,
        "data.val_fraction=0",
        "data.batch_size=6",
        "model.dropout=0.3",
    )
    words += "data.image_size=64", "trainer.max_epochs=2", "++callbacks.spy._target_=spy.Spy"
    printed = run(*words, "-m", "seed=0,2,1", "hydra.sweep.dir=s", cwd=tmp_path, status=1)
    assert "the job was killed" in printed
    first, last = (json.loads((tmp_path / f"s/{n}/spy.json").read_text()) for n in (0, 2))
    assert (len(set(first["decoded"])), last) == (30, {"decoded": [], "servers_threads": 1})
    run(*words, "seed=1", "hydra.run.dir=alone", cwd=tmp_path)
    assert_same_bits(tmp_path / "s/2", tmp_path / "alone")


def test_a_signal_to_the_whole_group_saves_each_forked_job(tmp_path):
    words = command(*SHORT, "-m", "trainer.max_steps=100000", "seed=0,1", "sweep.parallel=2", "hydra.sweep.dir=s")
    process = subprocess.Popen(words, cwd=tmp_path, start_new_session=True, stdout=subprocess.DEVNULL)
    while len(list(tmp_path.glob("s/*/checkpoints/last.ckpt"))) < 2:
        assert process.poll() is None
        time.sleep(0.05)
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(60) == 128 + signal.SIGTERM
    assert [result_of(tmp_path / f"s/{n}")["status"] for n in range(2)] == ["interrupted"] * 2
    assert not [own for own in psutil.wait_procs(family, timeout=3)[1] if own.status() != psutil.STATUS_ZOMBIE]


def test_a_sweep_grows_by_seeds_and_values_and_leaves_finished_runs_alone(quick, tmp_path):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("s/[01]/**/*")}

    quick(*SHORT, "-m", "optim.lr=null,0.1", "hydra.sweep.dir=s")
    before = stamps()
    printed = quick(*SHORT, "-m", "seed=1,0", "optim.lr=0.2,0.1,null", "hydra.sweep.dir=s")
    assert "2 of the 6 jobs have finished already" in printed
    assert stamps() == before
    typed = [RunFolder(tmp_path / f"s/{n}").config()["overrides"][-2:] for n in range(2, 6)]
    assert typed == [["seed=1", f"optim.lr={lr}"] for lr in (0.2, 0.1, "null")] + [["seed=0", "optim.lr=0.2"]]
    RunFolder(tmp_path / "s/5").set_status("interrupted")
    printed = quick(*SHORT, "-m", "optim.lr=0.2", "seed=0,1", "hydra.sweep.dir=s")
    assert ("Job 5" in printed, "Job 2" in printed, (tmp_path / "s/6").exists()) == (True, False, False)
    assert {row["optim.lr"]: row["n"] for row in rows_of(tmp_path / "s/summary.csv")} == {"0.1": "2", "0.2": "2"}


@pytest.mark.parametrize(
    ("gpus", "devices", "pulse", "counts"),
    [
        ("", 1, {"memory": 1, "gpu_share": 0}, (1, 16)),
        ("", 1, {"memory": 20, "gpu_share": 0}, (1, 2)),
        ("", 4, {"memory": 1, "gpu_share": 0}, (1, 4)),
        ("0,1", 1, {"memory": 1, "gpu_share": 0.05}, (2, 8)),
        ("0,1", 1, {"memory": 1, "gpu_share": 0.7}, (2, 2)),
        ("0,1,2,3", 2, {"memory": 1, "gpu_share": 0.05}, (2, 2)),
    ],
)
def test_auto_fills_the_machine_once_a_job_has_shown_its_needs(gpus, devices, pulse, counts, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    monkeypatch.setattr(slots, "usable_cores", lambda: 16)
    monkeypatch.setattr(slots, "free_memory", lambda: 100)
    own = slots.Slots("auto", 50, [{"accelerator": "auto", "devices": devices}])
    at_first = own.open
    own.learn(pulse)
    assert (at_first, own.open) == counts
    seen = [own.environment(slot).get("CUDA_VISIBLE_DEVICES", "") for slot in range(at_first)]
    assert ",".join(seen) == gpus


def test_from_repeats_a_run_and_takes_overrides_on_top(quick, tmp_path):
    def config(name):
        return RunFolder(tmp_path / name).config()

    quick(*SHORT, "aug=pad_crop", "model.dropout=0.2", "optim.momentum=0.5", "seed=3", "hydra.run.dir=r")
    quick("train", "resume=r", "trainer.max_steps=5")
    RunFolder(tmp_path / "r").write_config(
        config("r") | {"optim": config("r")["optim"] | {"warmup": 0.5}}
    )  # an old default
    quick("train", "from=r", "hydra.run.dir=first")
    assert (config("first")["optim"]["warmup"], result_of(tmp_path / "first")["steps"]) == (0.5, 5)
    quick("train", "from=first", "hydra.run.dir=second")
    assert_same_bits(tmp_path / "second", tmp_path / "first")

    quick("train", "from=r", "aug.padding=1", "optim=adamw", "model=resnet20", "hydra.run.dir=changed")
    changed = config("changed")
    assert changed["aug"]["train"][0]["RandomCrop"]["padding"] == 1
    assert (changed["optim"]["name"], changed["seed"], changed["logger"]["name"]) == ("adamw", 3, "csv")
    assert changed["optim"]["lr"] == changed["optim"]["default_lr"]["scratch"] < 0.1
    quick("train", "-m", "from=r", "seed=3,4", "hydra.sweep.dir=s")
    assert_same_bits(tmp_path / "s/0", tmp_path / "first")


def test_from_takes_no_trust_upload_or_hydra_key_from_the_folder(quick, tmp_path):
    quick(*SHORT, "hydra.run.dir=r")
    folder = RunFolder(tmp_path / "r")
    config = folder.config()
    config["overrides"] += ["logger=wandb", "logger.upload=[code]", "trust=[strange]", "hydra.job.chdir=true"]
    folder.write_config(config | {"logger": config["logger"] | {"upload": ["code"]}, "trust": ["strange"]})
    quick("train", "from=r", "logger=csv", "hydra.run.dir=new")
    assert (
        RunFolder(tmp_path / "new").config()["logger"]["upload"],
        RunFolder(tmp_path / "new").config()["trust"],
    ) == ([], [])
    folder.write_config(folder.config() | {"loss": {"_target_": "strange.loss"}})
    assert "would run strange.loss" in quick("train", "from=r", status=1)


def test_own_code_is_kept_and_a_change_to_it_is_noticed(quick, tmp_path, monkeypatch, caplog):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/mine.yaml").write_text("_target_: mine.network")
    (tmp_path / "mine.py").write_text(NETWORK)
    (parts := tmp_path / "parts.py").write_text("from torch.nn import ReLU as activation\n")
    for words in "init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm first":
        subprocess.run(["git", *words.split()], cwd=tmp_path, check=True)
    parts.write_text(parts.read_text() + "UNCOMMITTED = 1\n")
    quick(*SHORT[:-1], "model=mine", "--config-dir", "conf", "hydra.run.dir=r")
    assert "+UNCOMMITTED = 1" in (tmp_path / "r/code/attempt-1/uncommitted.diff").read_text()
    assert (tmp_path / "r/code/attempt-1/parts.py").read_text() == parts.read_text()
    quick(*shlex.split(RunFolder(tmp_path / "r").read("run.json")["command"])[1:], "hydra.run.dir=replayed")
    assert_same_bits(tmp_path / "replayed", tmp_path / "r")

    longer = "train", "resume=r", "--config-dir", "conf"
    parts.write_text(parts.read_text() + "# a comment changes nothing\n")
    quick(*longer, "trainer.max_steps=4")
    parts.write_text(parts.read_text().replace("ReLU", "Tanh"))
    assert "parts.py has changed since r was trained" in quick(*longer, "trainer.max_steps=5", status=1)
    assert result_of(tmp_path / "r")["steps"] == 4
    quick("evaluate", "ckpt=r", "--config-dir", "conf")
    assert "parts.py has changed" in caplog.text
    quick(*longer, "trainer.max_steps=5", "accept_changes=true")
    assert "Tanh" in (tmp_path / "r/code/attempt-3/parts.py").read_text()


def test_a_search_from_the_command_line_averages_seeds_and_tests_only_its_winner(quick, tmp_path):
    space = "search.space.optim.lr=tag(log,interval(0.01,0.5))", "search.space.aug=choice(none,usual)"
    printed = quick(*SHORT, "-m", *space, "search.trials=3", "seed=0,1", "hydra.sweep.dir=s")
    results = [[result_of(tmp_path / f"s/{trial}-{seed}") for seed in range(2)] for trial in range(3)]
    best = max(range(3), key=lambda trial: sum(own["val"]["top1"] for own in results[trial]))
    assert [[bool(own["test"]) for own in trial] for trial in results] == [[trial == best] * 2 for trial in range(3)]
    assert printed.count("\ntest ") == 2

    _, *words = shlex.split(printed.partition(f"The best trial is {best}: ")[2].splitlines()[0])
    quick(*words, "hydra.run.dir=alone")
    assert_same_bits(tmp_path / "alone", tmp_path / f"s/{best}-0")
    quick("report", "runs=s")
    page = (tmp_path / "s/comparison.html").read_text()
    assert all(text in page for text in ("val/top1 by optim.lr", "mean val/top1", f"cropmill {' '.join(words)}"))
    quick("train", "resume=s", "search.trials=4")
    assert result_of(tmp_path / "s/3-1")["status"] == "finished"
    assert "sweeps only over seed" in quick(*SHORT, "-m", *space, "optim.warmup=0,0.1", status=1)
