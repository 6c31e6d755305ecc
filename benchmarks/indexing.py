"""Listing a tree of ImageNet's size, and the memory that the listing and its epochs take."""

import gc
import os
import tracemalloc

import numpy as np
import psutil
from torchvision.datasets import ImageFolder

from benchmarks.inputs import Inputs, collage
from benchmarks.timing import race, show
from cropmill.console import say
from cropmill.data.sources.folder import folder

CLASSES, EACH = 1000, 1280


def run(inputs: Inputs) -> None:
    root = inputs.scratch / "tree"
    for label in range(CLASSES):
        own = root / f"n{label:08}"
        own.mkdir(parents=True)
        collage(24, 24, np.random.default_rng(label)).save(first := own / f"{own.name}_0.JPEG")
        for number in range(1, EACH):
            os.link(first, own / f"{own.name}_{number}.JPEG")
    rates = race(
        {"cropmill": lambda: len(folder(root, "train")), "ImageFolder": lambda: len(ImageFolder(root))}, rounds=2
    )
    show(f"Indexing {CLASSES * EACH:,} files", rates, [("cropmill", "ImageFolder", 2)])

    tracemalloc.start()
    split = folder(root, "train")
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    say(
        f"  The index keeps {kept / 1e6:.0f} MB for {len(split):,} files, and took "
        f"{peak / 1e6:.0f} MB at most (target: under 200)."
    )

    words = "data.image_size=16", "data.compile=false", "trainer.limit_train_batches=100"
    words += ("data.recipe.standard=true",)  # as ImageNet is, so that no thumbnails are made
    loader = inputs.load_photos(*words, root=root).train_dataloader()
    sizes = []
    for _ in range(5):
        sum(1 for _ in loader)
        gc.collect()
        sizes.append(f"{psutil.Process().memory_info().rss / 1e6:.0f}")
    say(f"  The process's memory after each of five epochs of 100 batches: {', '.join(sizes)} MB.")
