"""On a real SLURM of one node, which these tests start. `make test-slurm` gives it a network namespace of its own."""

import os
import pty
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import REPOSITORY, command, result_of, weights_of

pytestmark = [pytest.mark.slurm, pytest.mark.skipif("OWN_NAMESPACE" not in os.environ, reason="run `make test-slurm`")]
TRAIN = "logger=csv", "trainer.accelerator=cpu", "model.width=8"
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={0}/munge.sock,cred_expire=5
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    home = tmp_path_factory.mktemp("slurm")
    call("ip", "link", "set", "lo", "up")
    call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or getaddrinfo finds no address
    socket.sethostname("localhost")
    (home / "slurm.conf").write_text(CONFIG.format(home))
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "munge.key").chmod(0o600)
    files = {"key-file": "munge.key", "socket": "munge.sock", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    munge = ["munged", "-F", "-f", *(f"--{option}={home / name}" for option, name in files.items())]
    with pytest.MonkeyPatch.context() as patch, (home / "log.txt").open("w") as log:
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        daemons = [subprocess.Popen(munge, stdout=log, stderr=log)]
        try:
            wait_for((home / "munge.sock").exists, 10)
            for words in ["slurmctld", "-D", "-c"], ["slurmd", "-D", "-N", "localhost"]:
                daemons.append(subprocess.Popen(words, stdout=log, stderr=log))
            wait_for(lambda: "idle" in subprocess.getoutput("sinfo"), 60)
            yield
        finally:
            subprocess.run(["scancel", "--user=root"], check=False)
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def only_run(folder):
    (run,) = (folder / "outputs").iterdir()
    return run


def test_srun_starts_the_ranks(tmp_path):
    printed = call("srun", "-n", 4, *command("train", *TRAIN, "trainer.max_epochs=2"), cwd=tmp_path)
    assert printed.count("4 × CPU") == 1
    assert result_of(only_run(tmp_path))["test"]["count"] == 359


def test_an_interactive_shell_is_one_process_unless_srun_is_typed(tmp_path):
    train = shlex.join(command("train", *TRAIN, "trainer.max_epochs=1"))
    typed = f"{train} >alone.txt; {train} trainer.devices=2 >own.txt; srun --overlap -n 2 {train} >tasks.txt; exit\n"
    keyboard, terminal = pty.openpty()
    shell = ["srun", "-n", "4", "--pty", "bash", "--norc"]
    with subprocess.Popen(shell, cwd=tmp_path, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        time.sleep(2)
        os.write(keyboard, typed.encode())
        try:
            assert process.wait(120) == 0
        finally:
            process.kill()
    for name, device in ("alone", "CPU"), ("own", "2 × CPU"), ("tasks", "2 × CPU"):
        assert f"device  {device}," in (tmp_path / f"{name}.txt").read_text()
    assert [result_of(run)["status"] for run in (tmp_path / "outputs").iterdir()] == ["finished"] * 3


def test_the_shipped_script_saves_requeues_and_ends_with_the_same_bits(tmp_path):
    words = *TRAIN, "trainer.max_epochs=30", "model.dropout=0.2"
    script = REPOSITORY / "examples/slurm/train.sbatch"
    job = call("sbatch", "--parsable", "--ntasks", 2, script, *words, cwd=tmp_path).strip()
    wait_for(lambda: list(tmp_path.glob("outputs/*/checkpoints/last.ckpt")))
    call("scancel", "--signal=USR1", job)  # as the end of its time would
    wait_for(lambda: "PENDING" in call("squeue", "-j", job, "-o", "%T"))
    assert result_of(only_run(tmp_path))["status"] == "interrupted"
    call("scontrol", "update", f"JobId={job}", "StartTime=now+6")  # sooner, its credential may still be revoked
    wait_for(lambda: not call("squeue", "--noheader"))
    assert "Resuming at step" in (tmp_path / f"slurm-{job}.out").read_text()
    call("srun", "-n", 2, *command("train", *words, "hydra.run.dir=whole"), cwd=tmp_path)
    torch.testing.assert_close(weights_of(only_run(tmp_path)), weights_of(tmp_path / "whole"), rtol=0, atol=0)


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_submitit_sweep(tasks, tmp_path):
    launcher = "hydra/launcher=submitit_slurm", f"hydra.launcher.tasks_per_node={tasks}", "hydra.sweep.dir=s"
    printed = call(*command("train", "-m", *launcher, *TRAIN, "trainer.max_epochs=2", "seed=0,1"), cwd=tmp_path)
    assert [result_of(tmp_path / "s" / name)["status"] for name in "01"] == ["finished"] * 2
    assert "2 finished" in printed
