"""Sweeps against a stock Hydra and Lightning project, as whole commands, and `report` on many runs."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

import numpy as np

import cropmill
from benchmarks.inputs import Inputs
from benchmarks.timing import judge, peer_outcomes, run_python
from cropmill.console import percent, say, table
from cropmill.runs.folder import RunFolder
from cropmill.training.devices import best_accelerator, native_precision

FEW, MANY, ROUNDS = 4, 44, 3  # jobs, and sweeps of each
STUDY = "aug=none,pad_crop,cutout,trivialaugment", "seed=0,1,2"
EPOCHS, STRIDE = 6, 4


def _ours(inputs: Inputs, *words: str) -> tuple[float, Path]:
    folder = Path(tempfile.mkdtemp(dir=inputs.scratch))
    return run_python(["-m", "cropmill", "train", "-m", "logger=csv", *words, f"hydra.sweep.dir={folder}"])[0], folder


def _stock(inputs: Inputs, *words: str) -> tuple[float, float]:
    """Its seconds, up to its last job's last line, and its mean accuracy."""
    outcomes = peer_outcomes(
        "stock_lightning.py", "-m", *words, f"hydra.sweep.dir={tempfile.mkdtemp(dir=inputs.scratch)}"
    )
    return outcomes[-1].whole, fmean(own.top1 for own in outcomes)


def one_more_job(inputs: Inputs) -> None:
    ours = "trainer.max_epochs=1", "trainer.precision=32"
    sweeps = {
        "stock": lambda seeds: _stock(inputs, "batch_size=64", seeds)[0],
        "cropmill": lambda seeds: _ours(inputs, *ours, seeds)[0],
        "cropmill, sweep.parallel=auto": lambda seeds: _ours(inputs, *ours, "sweep.parallel=auto", seeds)[0],
    }
    laps = [
        {name: [sweep(f"seed=range({count})") for count in (FEW, MANY)] for name, sweep in sweeps.items()}
        for _ in range(ROUNDS)
    ]
    seconds = {name: np.median([lap[name] for lap in laps], 0) for name in sweeps}
    added = {name: (many - few) / (MANY - FEW) for name, (few, many) in seconds.items()}
    say("\nSweeps of one-epoch digits jobs in float32, in seconds")
    table(
        ["", f"{FEW} jobs", f"{MANY} jobs", "one more job", "times the stock's (target: at most 1.5)"],
        [
            (
                name,
                *(f"{own:.1f}" for own in seconds[name]),
                f"{added[name]:.3f}",
                f"{added[name] / added['stock']:.2f}",
            )
            for name in sweeps
        ],
    )


def whole_study(inputs: Inputs) -> None:
    precision, epochs = native_precision(best_accelerator()), inputs.epochs or EPOCHS
    theirs = f"data='{inputs.cifar}'", f"stride={STRIDE}", f"precision={precision}", f"epochs={epochs}"
    tried = {count: _stock(inputs, *theirs, "aug=pad_crop", f"workers={count}")[0] for count in (0, 1, inputs.threads)}
    workers = min(tried, key=tried.__getitem__)
    stock, stocks_top1 = _stock(inputs, *theirs, *STUDY, f"workers={workers}")
    words = "data=cifar10", f"data.root='{inputs.cifar}'", f"data.stride={STRIDE}", "model=small_cnn"
    ours, folder = _ours(inputs, *words, f"trainer.max_epochs={epochs}", "sweep.parallel=auto", *STUDY)
    top1 = fmean(run["test/top1"] for run in cropmill.load_runs(folder))
    say(f"\n4 presets × 3 seeds: small_cnn for {epochs} epochs on 1/{STRIDE} of CIFAR-10, {precision}")
    rows: Sequence[Sequence[str]] = [
        ("cropmill, sweep.parallel=auto", f"{ours:.0f}", percent(top1)),
        (f"stock, at its best number of workers, {workers}", f"{stock:.0f}", percent(stocks_top1)),
    ]
    table(["", "seconds", "mean test top-1"], rows)
    judge("sooner", stock / ours, 3)


def many_runs(inputs: Inputs) -> None:
    """Copies of one real run, each with its own learning rate, seed and score."""
    original, rng, rows = RunFolder(_ours(inputs, "seed=0")[1] / "0"), np.random.default_rng(0), []
    config, result = original.config(), original.result
    for count, seeds in (1000, 10), (1000, 1), (10_000, 10):
        root = inputs.scratch / f"runs{count}-{seeds}"
        for number in range(count):
            copy, (rate, seed) = RunFolder(root / str(number)), divmod(number, seeds)
            shutil.copytree(original.path, copy.path, ignore=shutil.ignore_patterns("checkpoints", "report.html"))
            own = {"seed": seed, "optim": config["optim"] | {"lr": (rate + 1) / 1e4}}
            copy.write_config(config | own | {"overrides": [f"optim.lr={own['optim']['lr']}", f"seed={seed}"]})
            copy.write("result.json", result | {"val": result["val"] | {"top1": rng.uniform(0.9, 1)}})
        times = [run_python(["-m", "cropmill", "report", f"runs={root}", "overwrite=true"]) for _ in range(ROUNDS)]
        rows.append(
            [f"{count:,} runs, {seeds} of each setting", f"{median(own for own, _ in times):.1f}", f"{times[0][1]:.0f}"]
        )
    say("\n`cropmill report` (target: 1,000 runs in under 5 s)")
    table(["", "seconds", "MB"], rows)


def run(inputs: Inputs) -> None:
    for part in one_more_job, whole_study, many_runs:
        if inputs.only in part.__name__:
            part(inputs)
