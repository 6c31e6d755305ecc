"""How many copies of photos are found, how many photos are wrongly taken for copies, and what that costs."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.inputs import Inputs
from cropmill.console import percent, say, table
from cropmill.data import Files, Split
from cropmill.data.splitting.contents import Contents, contents_of

COPIES = {
    "JPEG at quality 60": lambda image, path: image.save(path, "JPEG", quality=60),
    "WebP at quality 70": lambda image, path: image.save(path, "WEBP", quality=70),
    "Half the size": lambda image, path: image.reduce(2).save(path, "JPEG"),
    "Squashed to 224 px": lambda image, path: image.resize((224, 224)).save(path, "JPEG"),
    "Half the size, by nearest neighbour": lambda image, path: image.resize(
        (image.width // 2, image.height // 2), Image.Resampling.NEAREST
    ).save(path, "JPEG"),
}


def run(inputs: Inputs) -> None:
    def contents(paths: list[Path]) -> Contents:
        return contents_of(Split(Files("/", paths), np.zeros(len(paths)), ["a"]), inputs.threads, signed=True)

    originals, rows = [path.absolute() for path in inputs.originals], []
    theirs = contents(originals)
    for name, save in COPIES.items():
        paths = [inputs.scratch / f"{name} {number}" for number in range(len(originals))]
        for original, path in zip(originals, paths, strict=True):
            save(Image.open(original).convert("RGB"), path)
        first, second = np.split(Contents.joined([theirs, contents(paths)]).groups(), 2)
        rows.append([name, percent((first == second).mean()), len(first) - len(set(first))])
    say(f"\nCopies of {len(originals):,} photos")
    table(["", "found", "originals taken for copies"], rows)

    rows = []
    for count in 2000, 20_000:
        paths = sorted(inputs.copies(f"copies{count}", originals, count).glob("*/*"))
        rows.append([f"{count:,} files", *(_seconds(lambda own=paths: contents(own)) for _ in range(2))])
    table(["Fingerprinting, s", "first time", "again"], rows)
    small = contents_of(inputs.load_cifar().train_split, inputs.threads, signed=True)
    rows = [[f"{count:,} CIFAR images", _seconds(small[:count].groups)] for count in (len(small) // 10, len(small))]
    table(["Grouping", "s"], rows)


def _seconds(work: Callable[[], object]) -> str:
    started = time.perf_counter()
    work()
    return f"{time.perf_counter() - started:.2f}"
