"""Kill a run at 20 random moments, half of them during a save, and compare its weights with an undisturbed run's."""

import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from benchmarks.inputs import Inputs
from cropmill.console import say

KILLS = 20
RUN = (
    "logger=csv trainer.accelerator=cpu aug=usual aug.mixup=0.4 model.dropout=0.2 trainer.accumulate_grad_batches=3 "
    "trainer.max_epochs=30 checkpoint.every_n_steps=2"
)


def start_training(*words: str) -> psutil.Popen:
    return psutil.Popen([sys.executable, "-m", "cropmill", "train", *words], stdout=subprocess.DEVNULL)


def _kill(process: psutil.Popen, folder: Path, during_save: bool) -> bool:
    """Says whether a half-written checkpoint was left."""
    saving, started = folder / "checkpoints/.partial.last.ckpt", time.time()

    def is_saving() -> bool:
        with suppress(FileNotFoundError):
            return saving.stat().st_mtime > started
        return False

    def wait_for_a_save() -> None:
        while not is_saving():
            assert process.poll() is None, "the run ended before it could be killed"
            time.sleep(0.001)

    wait_for_a_save()
    family = [process, *process.children(recursive=True)]
    time.sleep(random.uniform(0, 0.3))
    if during_save:
        wait_for_a_save()
    for member in reversed(family):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
    return is_saving()


def run(inputs: Inputs) -> None:
    for devices in 1, 2:
        whole, hurt = (inputs.scratch / f"{name}{devices}" for name in ("whole", "hurt"))
        words = [*RUN.split(), f"trainer.devices={devices}"]
        assert start_training(*words, f"hydra.run.dir={whole}").wait() == 0
        starts = [[*words, f"hydra.run.dir={hurt}"], *[[f"resume={hurt}"]] * (KILLS - 1)]
        mid_save = sum(
            _kill(start_training(*own), hurt, during_save=number % 2 == 1) for number, own in enumerate(starts)
        )
        assert start_training(f"resume={hurt}").wait() == 0
        ours, theirs = (
            torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["state_dict"] for folder in (hurt, whole)
        )
        verdict = "bit-identical" if all(torch.equal(ours[key], theirs[key]) for key in theirs) else "DIFFERENT"
        rows = "/".join(str((folder / "metrics.csv").read_text().count("\n")) for folder in (hurt, whole))
        say(
            f"{devices} process(es), {KILLS} kills, {mid_save} during a save: "
            f"{verdict} weights; {rows} lines of metrics"
        )
