"""`experiment=finetune` and `probe` against fastai and against training a whole ViT, as whole commands in float32."""

import os
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np
from PIL import Image

from benchmarks.inputs import Inputs
from benchmarks.timing import Outcome, judge, own_outcome, peer_outcomes, run_python
from cropmill.console import percent, say, table

ON_CPU = "logger=csv", "trainer.accelerator=cpu", "trainer.precision=32"
COUNTS = 3_000, 30_000


def run(inputs: Inputs) -> None:
    parts = {
        "fastai": lambda: against_fastai(inputs),
        "food": lambda: against_whole(inputs, "Food", inputs.data / "food-sample"),
        "fashion": lambda: against_whole(inputs, "2,000 images of Fashion-MNIST", _fashion(inputs)),
        "detail": lambda: against_whole(inputs, "Small garments on photos", _small_marks(inputs)),
        "scaling": lambda: scaling(inputs),
    }
    for name, part in parts.items():
        if inputs.only in name:
            part()


def _cold(inputs: Inputs) -> None:
    """No run may find another's features or fingerprints. The pretrained weights stay where they are."""
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=inputs.scratch)


def _ours(inputs: Inputs, experiment: str, root: Path, seed: int) -> Outcome:
    _cold(inputs)
    return own_outcome([f"experiment={experiment}", f"data.root='{root}'", f"seed={seed}", *ON_CPU], inputs.scratch)


def _shown(title: str, seeds: list[dict[str, Outcome]]) -> dict[str, Outcome]:
    """Gives the means."""
    runs = {name: [own[name] for own in seeds] for name in seeds[0]}
    means = {name: Outcome(*map(mean, zip(*own, strict=True))) for name, own in runs.items()}
    say(f"\n{title}")
    rows = [
        (
            name,
            " ".join(percent(one.top1) for one in own),
            percent(means[name].top1),
            " ".join(f"{one.whole:.0f}" for one in own),
        )
        for name, own in runs.items()
    ]
    table(["", "test top-1", "mean", "whole command, s"], rows)
    return means


def _reaches(what: str, top1: float, target: float) -> None:
    say(f"  {what}: {percent(top1)} (target {percent(target)}{'' if top1 >= target else ', MISSED'})")


def against_fastai(inputs: Inputs) -> None:
    if not (root := inputs.clothing):
        return
    seeds = [
        {name: _ours(inputs, name, root, seed) for name in ("finetune", "probe")}
        | {"fastai": peer_outcomes("fastai_finetune.py", root, seed)[0]}
        for seed in range(inputs.seeds)
    ]
    means = _shown("Clothing", seeds)
    for name, top1, ratio in ("finetune", 0.94, 4), ("probe", means["fastai"].top1, 8):
        _reaches(name, means[name].top1, top1)
        judge(f"{name} / fastai", means["fastai"].whole / means[name].whole, ratio)


def against_whole(inputs: Inputs, title: str, root: Path | None) -> None:
    if not (root and root.exists()):
        say(f"{title}: not measured, because its images aren't in {inputs.data}.")
        return
    seeds = [
        {name: _ours(inputs, name, root, seed) for name in ("finetune", "finetune_whole")}
        for seed in range(inputs.seeds)
    ]
    means = _shown(title, seeds)
    _reaches("finetune", means["finetune"].top1, means["finetune_whole"].top1 - 0.01)


def _small_marks(inputs: Inputs) -> Path | None:
    """Fine detail, and unbalanced: the class is a garment of 28 px, somewhere on a photo of 224. A tenth are bags."""
    if not (inputs.clothing and (inputs.data / "FashionMNIST").exists()):
        return None
    marks = inputs.load("data=fashion_mnist", f"data.root='{inputs.data}'").train_split
    root, rng, photos = inputs.scratch / "marks", np.random.default_rng(0), sorted(inputs.clothing.glob("train/*/*"))
    for number, photo in enumerate(rng.permutation(len(photos))[:1000]):
        label = rng.choice([0, 1, 7, 8], p=[0.45, 0.25, 0.2, 0.1])
        mark = np.asarray(marks.images)[np.flatnonzero(marks.labels == label)[number], ..., 0]
        picture = Image.open(photos[photo]).convert("RGB").resize((224, 224))
        picture.paste(Image.fromarray(mark), tuple(rng.integers(40, 156, 2).tolist()))
        (folder := root / ("train" if number < 700 else "test") / str(label)).mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{number}.png")
    return root


def _fashion(inputs: Inputs) -> Path:
    """As a user's own folder: the first 2,000 training and test images."""
    root = inputs.scratch / "fashion"
    if (inputs.data / "FashionMNIST").exists():
        for name, split in inputs.load("data=fashion_mnist", f"data.root='{inputs.data}'").dataset.splits.items():
            for row in range(2000):
                (folder := root / name / str(split.labels[row])).mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.asarray(split.images)[row, ..., 0]).save(folder / f"{row}.png")
    return root


def scaling(inputs: Inputs) -> None:
    """At 28 px, so that the network doesn't hide what else grows. Each photo is a random piece of another."""
    rng, rows = np.random.default_rng(0), []
    originals = [Image.open(path).convert("RGB").resize((256, 256)) for path in inputs.originals[:200]]
    for count in COUNTS:
        root = inputs.scratch / f"pieces{count}"
        for number in range(count):
            (left, top), source = rng.integers(0, 160, 2).tolist(), number % len(originals)
            (folder := root / str(source % 10)).mkdir(parents=True, exist_ok=True)
            originals[source].crop((left, top, left + 96, top + 96)).save(folder / f"{number}.jpg")
        _cold(inputs)
        words = (
            "experiment=finetune",
            f"data.root='{root}'",
            "data.image_size=28",
            "model.tail=3",
            "trainer.max_epochs=1",
        )
        seconds, megabytes = run_python(["-m", "cropmill", "train", *words, *ON_CPU, f"hydra.run.dir={root}_run"])
        rows.append((f"{count:,}", f"{seconds:.0f}", f"{megabytes:,.0f}"))
    say("\nfinetune, by the number of photos")
    table(["photos", "whole command, s", "peak MB"], rows)
