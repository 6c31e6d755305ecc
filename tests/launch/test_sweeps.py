import csv
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import result_of, run, weights_of
from wandb_files import history_of

from cropmill.launch.worker import leave_message
from cropmill.runs.folder import RunFolder

# Without batch norm, whose statistics depend on each rank's share, any number of ranks must agree.
OWN_MODEL = """
import os
from torch import nn

def plain(num_classes, width):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Tanh(), nn.Linear(width, num_classes))
    def check(module, inputs):
        if module.training and os.environ.get("FAIL_AT") == f"{width},{len(inputs[0])}":
            raise ValueError("made to fail")
    network.register_forward_pre_hook(check)
    return network
"""
OWN = "--config-dir", "conf", "model=own", "trainer.accelerator=cpu"


@pytest.fixture
def cwd(tmp_path):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/own_model.py").write_text(OWN_MODEL)
    (tmp_path / "conf/model/own.yaml").write_text("_target_: own_model.plain\nwidth: 16\n")
    return tmp_path


def test_a_failed_job_spares_the_others_and_only_it_is_run_again(cwd, cli):
    words = "train", "-m", *OWN, "trainer.devices=2", "trainer.max_epochs=2", "model.width=8,16", "hydra.sweep.dir=s"
    printed = run(*words, cwd=cwd, status=1, env={"FAIL_AT": "8,32"})
    assert "made to fail" in printed, printed
    assert [result_of(cwd / f"s/{n}")["status"] for n in range(2)] == ["failed", "finished"]
    assert "made to fail" in result_of(cwd / "s/0")["error"]
    failed, finished = (history_of(cwd / f"s/{n}") for n in range(2))
    assert (failed.exit_code, finished.exit_code) == (1, 0)
    assert (finished.name, finished.group, finished.config["model.width"]) == ("model.width=16", "s", 16)
    logged = [float(row["val/top1"]) for row in csv.DictReader((cwd / "s/1/metrics.csv").open()) if row["val/top1"]]
    assert [row["val/top1"] for row in finished.rows if "val/top1" in row] == pytest.approx(logged, rel=1e-5)
    assert not list((cwd / "s/1/wandb").rglob("*.png"))
    assert len(list((cwd / "s/1/wandb").glob("offline*/files/media/table/test/*.json"))) == 2

    assert "trust=own_model" in cli("train", "resume=s", status=1)
    before = (cwd / "s/1/checkpoints/last.ckpt").stat().st_mtime_ns
    printed = cli("train", "resume=s", "--config-dir", "conf", "trainer.devices=1")
    assert "Job 1" not in printed
    assert (cwd / "s/1/checkpoints/last.ckpt").stat().st_mtime_ns == before
    table = list(csv.DictReader((cwd / "s/summary.csv").open()))
    assert [row["status"] for row in table] == ["finished"] * 2
    assert float(table[0]["val_top1"]) == max(result_of(cwd / f"s/{n}")["val"]["top1"] for n in range(2))


def test_the_first_whole_message_of_the_ranks_is_kept(tmp_path):
    folder = RunFolder(tmp_path)
    folder.error.touch()  # by a rank that was killed before it wrote
    leave_message(folder, "the cause")
    leave_message(folder, "a consequence")
    assert folder.error.read_text() == "the cause"


def test_parallel_jobs_with_seeds_taken_together(cwd, cli):
    printed = run(
        "train",
        "-m",
        *OWN,
        "logger=csv",
        "trainer.max_epochs=1",
        "seed=0,1",
        "sweep.parallel=2",
        "hydra.sweep.dir=s",
        cwd=cwd,
    )
    scores = torch.tensor([result_of(cwd / f"s/{n}")["val"]["top1"] for n in range(2)])
    assert f"{scores.mean():.2%} ± {100 * scores.std():.2f}" in printed
    hardware = json.loads((cwd / "s/0/run.json").read_text())["attempts"][0]["hardware"]
    assert int(hardware.split()[-2]) <= max(os.cpu_count() // 2, 1) or sys.platform != "linux"
    assert "±" in cli("report", "runs=s")
    assert 'href="./0/report.html"' in (cwd / "s/comparison.html").read_text()


def test_a_search_keeps_its_study_and_can_be_extended(cwd, cli):
    words = *OWN, "logger=csv", "trainer.max_epochs=1", "search=example", "search.trials=1", "hydra.run.dir=s"
    cli("train", *words)
    cli("train", "resume=s", "search.trials=2", "--config-dir", "conf")

    import optuna
    from optuna.storages.journal import JournalFileBackend

    study = optuna.load_study(
        study_name="search", storage=optuna.storages.JournalStorage(JournalFileBackend(str(cwd / "s/study.log")))
    )
    assert [trial.value for trial in study.trials] == [result_of(cwd / f"s/{n}")["val"]["top1"] for n in range(2)]
    assert study.trials[0].params != study.trials[1].params
    assert all(trial.intermediate_values for trial in study.trials)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.mark.slow
def test_two_torchrun_nodes_share_one_folder_and_agree_with_one_process(cwd):
    words = (
        *OWN,
        "logger=csv",
        "trainer.max_epochs=2",
        "trainer.accumulate_grad_batches=2",
        "optim=muon",
        "optim.ema=0.9",
        "trainer.precision=32",  # bf16 rounds half a batch's gradients otherwise than a whole one's
    )
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    nodes = [
        subprocess.Popen([*launch, f"--node-rank={n}", "-m", "cropmill", "train", *words], cwd=cwd) for n in range(2)
    ]
    assert [node.wait(200) for node in nodes] == [0, 0]
    (folder,) = (cwd / "outputs").iterdir()
    # A single srun task, whose SLURM variables must not be taken for a launch.
    slurm = {"SLURM_JOB_ID": "77", "SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_STEP_ID": "0", "SLURM_LOCALID": "0"}
    run("train", *words, "trainer.devices=1", cwd=cwd, env=slurm)
    (alone,) = (cwd / "outputs").glob("slurm-77_*")
    assert result_of(folder)["test"]["count"] == 359
    assert result_of(folder)["test"]["loss"] == pytest.approx(result_of(alone)["test"]["loss"], rel=1e-3)
    torch.testing.assert_close(weights_of(folder), weights_of(alone), atol=1e-3, rtol=0)

    assert "Resuming at step 20" in run(
        "train", *words, "trainer.devices=1", cwd=cwd, env=slurm | {"SLURM_RESTART_COUNT": "1"}
    )
    assert len(list(Path(cwd, "outputs").iterdir())) == 2


@pytest.mark.slow
def test_a_sweep_runs_under_submitit(cwd):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    words = "logger=csv", "trainer.max_steps=2", "trainer.accelerator=cpu", "hydra/launcher=submitit_local"
    run("train", "-m", *words, "optim.lr=0.1", "hydra.sweep.dir=s", cwd=cwd)
    first = (cwd / "s/0/result.json").stat().st_mtime_ns
    printed = run("train", "-m", *words, "optim.lr=0.01,0.1", "hydra.sweep.dir=s", cwd=cwd)
    assert (cwd / "s/0/result.json").stat().st_mtime_ns == first
    assert len({result_of(cwd / f"s/{n}")["test"]["loss"] for n in range(2)}) == 2
    assert re.search(r"optim.lr=0.01 +1 +finished", printed)


BEHIND = """
import time
from pytorch_lightning import Callback

class Behind(Callback):
    def __init__(self, run):
        self.trial = int(run.folder.path.name)

    def on_train_epoch_end(self, trainer, module):
        module.log("lag", self.trial)
        time.sleep(self.trial)
"""


def test_a_search_prunes_a_trial_that_falls_behind(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("cropmill.commands.search.RANDOM_TRIALS", 1)
    (tmp_path / "behind.py").write_text(BEHIND)
    words = "++callbacks.behind._target_=behind.Behind", "checkpoint.monitor=lag", "checkpoint.mode=min", "logger=csv"
    cli(
        "train",
        *words,
        "data.stride=8",
        "trainer.max_epochs=20",
        "search=example",
        "search.trials=2",
        "hydra.run.dir=s",
    )
    assert [result_of(tmp_path / f"s/{n}")["status"] for n in range(2)] == ["finished", "pruned"]
