"""What the benchmarks read: the user's CIFAR-10 and ImageNet where they exist, and stand-ins made here where not."""

import pickle
import shutil
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

import cropmill
from cropmill.config.compose import compose
from cropmill.config.manifest import REMEMBERED
from cropmill.console import say
from cropmill.training.datamodule import ImageData

PHOTOS = 1920
CAMERA_PHOTOS = 64


def collage(height: int, width: int, rng: np.random.Generator) -> Image.Image:
    """Pieces of scikit-learn's two sample photos, which give a decoder the texture of real ones."""
    from sklearn.datasets import load_sample_images

    samples = load_sample_images().images
    picture = Image.new("RGB", (width, height))
    for top in range(0, height, 250):
        for left in range(0, width, 250):
            y, x = rng.integers(0, 170), rng.integers(0, 380)
            picture.paste(Image.fromarray(samples[rng.integers(2)][y : y + 250, x : x + 250]), (left, top))
    return picture


@dataclass
class Inputs:
    scratch: Path
    data: Path
    own_photos: Path | None
    threads: int
    only: str = ""
    epochs: int | None = None
    seeds: int = 3

    def load(self, *overrides: str, device: str = "cpu") -> ImageData:
        common = ["model.pretrained=false", "data.val_fraction=0", f"data.threads={self.threads}", "data.cache=none"]
        return cropmill.load_data(*common, "trainer.max_epochs=90", *overrides, device=device)

    def load_cifar(self, *overrides: str, device: str = "cpu") -> ImageData:
        return self.load("data=cifar10", f"data.root='{self.cifar}'", *overrides, device=device)

    def load_photos(self, *overrides: str, root: Path | None = None, device: str = "cpu") -> ImageData:
        return self.load(
            "data=folder", f"data.root='{root or self.photos}'", "data.batch_size=64", *overrides, device=device
        )

    @cached_property
    def packed_settings(self) -> dict[str, object]:
        data = compose("train", ["data=folder"])["data"]
        return {key: data[key] for key in REMEMBERED}

    @cached_property
    def cifar(self) -> Path:
        if (self.data / "cifar-10-batches-py").exists():
            return self.data
        say(f"CIFAR-10 isn't in {self.data}, so random pixels stand in for it.")
        folder, rng = self.scratch / "cifar-10-batches-py", np.random.default_rng(0)
        folder.mkdir()
        (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("0123456789")}))
        for name in *(f"data_batch_{n}" for n in range(1, 6)), "test_batch":
            batch = {
                "data": rng.integers(0, 256, (10_000, 3072), np.uint8),
                "labels": rng.integers(0, 10, 10_000).tolist(),
            }
            (folder / name).write_bytes(pickle.dumps(batch))
        return self.scratch

    @cached_property
    def clothing(self) -> Path | None:
        if (self.data / "clothing").exists():
            return self.data / "clothing"
        say(f"Not measured: this needs the dataset alexeygrigorev/clothing-dataset-small in {self.data / 'clothing'}.")
        return None

    @cached_property
    def originals(self) -> list[Path]:
        source = self.own_photos or self.data / "imagenet" / "val"
        found = sorted(islice((p for p in source.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg")), PHOTOS))
        if found:
            return found
        say(f"There are no JPEGs in {source}, so collages of ImageNet's usual size and quality stand in for them.")
        rng = np.random.default_rng(0)
        found = [self.scratch / f"{n}.jpg" for n in range(100)]
        for n, path in enumerate(found):
            collage(*rng.permutation([375, 500]), rng).save(path, quality=96, subsampling=2 if n % 4 == 0 else 0)
        return found

    @cached_property
    def photos(self) -> Path:
        return self.copies("photos", self.originals, PHOTOS)

    @cached_property
    def camera_photos(self) -> Path:
        """12-megapixel mosaics of the photos, saved as a phone would: quality 92, with 4:2:0 chroma."""
        tiles, made = cycle(self.originals), [self.scratch / f"camera{n}.jpg" for n in range(8)]
        for path in made:
            picture = Image.new("RGB", (4000, 3000))
            for place in range(16):
                picture.paste(Image.open(next(tiles)).resize((1000, 750)), (place % 4 * 1000, place // 4 * 750))
            picture.save(path, quality=92)
        return self.copies("camera", made, CAMERA_PHOTOS)

    def copies(self, name: str, files: list[Path], count: int) -> Path:
        for number, file in enumerate(islice(cycle(files), count)):
            folder = self.scratch / name / f"class{number % 2}"
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / f"{number:05}.jpg")
        return self.scratch / name
