"""Timing contenders in turn, so that a slow spell of the machine falls on all of them."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from statistics import median
from typing import Any

import torch

from cropmill.console import say, table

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
            ratio = rates[ours] / rates[peer]
            say(f"  {ours} / {peer}: {ratio:.2f}x (target {target:g}x{'' if ratio >= target else ', MISSED'})")
        else:
            say(f"  {ours} / {peer}: not measured, because the peer isn't installed")
