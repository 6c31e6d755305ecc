"""Timing contenders in turn, so that a slow spell of the machine falls on all of them."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch

from cropmill.console import percent, say, table
from cropmill.runs.folder import RunFolder

PEERS = Path(__file__).with_name("peers")  # scripts that do a job as people would without cropmill
Epoch = Callable[[], int]  # makes one pass, and returns the number of images
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def passes(loader: Iterable[Any], images: Callable[[Any], Any] = lambda batch: batch[0], times: int = 1) -> Epoch:
    def epoch() -> int:
        count = 0
        for _ in range(times):
            for batch in loader:
                own = images(batch)
                assert own.dtype == torch.float32 and own.shape[1] == 3, "every contender must deliver normalised NCHW"
                count += len(own)
        return count

    return epoch


def timed(epoch: Epoch) -> Callable[[], float]:
    def rate() -> float:
        started = time.perf_counter()
        count = epoch()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return count / (time.perf_counter() - started)

    return rate


def run_python(arguments: Iterable[object]) -> tuple[float, float]:
    """A whole process's seconds, and the peak megabytes of it or its largest child."""
    command, started = [sys.executable, "-Sc", MEASURE, sys.executable, *map(str, arguments)], time.perf_counter()
    kilobytes = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return time.perf_counter() - started, kilobytes / 1e3


def race_reported(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Median images a second, after a pass that starts workers, fills caches and compiles."""
    laps = [{name: rate() for name, rate in contenders.items()} for _ in range(rounds + 1)]
    return {name: median(lap[name] for lap in laps[1:]) for name in contenders}


def race(contenders: Mapping[str, Epoch], rounds: int = 3) -> dict[str, float]:
    return race_reported({name: timed(epoch) for name, epoch in contenders.items()}, rounds)


def show(title: str, rates: Mapping[str, float], targets: Iterable[tuple[str, str, float]] = ()) -> None:
    say(f"\n{title}")
    table(["", "images/s"], [(name, f"{rate:,.0f}") for name, rate in rates.items()])
    for ours, peer, target in targets:
        if peer in rates:
            judge(f"{ours} / {peer}", rates[ours] / rates[peer], target)
        else:
            say(f"  {ours} / {peer}: not measured, because the peer isn't installed")


class Outcome(NamedTuple):
    top1: float
    seconds: float  # by the contender's own clock
    whole: float  # since its process was started


def peer_outcomes(script: str, *arguments: object) -> list[Outcome]:
    """One for each line of JSON that the script prints."""
    command, started = [sys.executable, str(PEERS / script), *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        lines = [(line, time.perf_counter() - started) for line in process.stdout]
    if process.returncode:
        raise SystemExit("".join(line for line, _ in lines[-30:]))
    return [Outcome(**json.loads(line), whole=whole) for line, whole in lines if line.startswith('{"top1')]


def own_outcome(words: Iterable[str], scratch: Path) -> Outcome:
    folder = RunFolder(Path(tempfile.mkdtemp(dir=scratch)))
    whole, _ = run_python(["-m", "cropmill", "train", *words, f"hydra.run.dir={folder.path}"])
    return Outcome(folder.result["test"]["top1"], folder.result["train_seconds"], whole)


def show_outcomes(title: str, outcomes: Mapping[str, Outcome]) -> None:
    say(f"\n{title}")
    table(
        ["", "test top-1", "training, s", "whole command, s"],
        [(name, percent(own.top1), f"{own.seconds:.2f}", f"{own.whole:.1f}") for name, own in outcomes.items()],
    )


def judge(what: str, ratio: float, target: float) -> None:
    say(f"  {what}: {ratio:.2f}x (target {target:g}x{'' if ratio >= target else ', MISSED'})")
