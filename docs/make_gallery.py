"""Draws docs/gallery.jpg and docs/presets.jpg from the two photos that scikit-learn ships (CC BY 2.0)."""

import shutil
import tempfile
from importlib.resources import files
from pathlib import Path

from sklearn.datasets import load_sample_images

from cropmill.cli import main

DOCS = Path(__file__).parent
EVERY_PRESET = sorted(file.name.removesuffix(".yaml") for file in (files("cropmill.conf") / "aug").iterdir())


def draw(photos: Path, name: str, presets: list[str], images: int) -> None:
    words = [
        "data=folder",
        f"data.root={photos}",
        "model.pretrained=false",
        f"aug={','.join(presets)}",
        f"images={images}",
    ]
    try:
        main(["preview", "-m", *words, "draws=5", f"output={DOCS / name}"])
    except SystemExit as stop:
        if stop.code:
            raise


with tempfile.TemporaryDirectory() as scratch:
    for source in map(Path, load_sample_images().filenames):
        Path(scratch, source.stem).mkdir()
        shutil.copy(source, Path(scratch, source.stem))
    draw(Path(scratch), "presets.jpg", EVERY_PRESET, 1)
    draw(Path(scratch), "gallery.jpg", ["trivialaugment"], 2)
