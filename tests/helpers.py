"""What many tests share: pictures, loaders, a loopback server and the command line."""

import csv
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional

import cropmill
from cropmill.augment.normalisation import Normalisation
from cropmill.augment.parse import parse_ops
from cropmill.augment.pipeline import Pipeline
from cropmill.augment.plan import Target
from cropmill.data import Split
from cropmill.data.loading.loader import Loader
from cropmill.data.loading.order import Order

REPOSITORY = Path(__file__).parent.parent
LEVELS = Normalisation((0.0,) * 3, (1.0,) * 3, white=255.0)  # batches then hold plain levels
COLOURS = {"blue": (0.3, 0.3, 1), "green": (0.3, 1, 0.3), "red": (1, 0.3, 0.3)}

TINY = (
    "model=small_cnn", "model.width=4", "data.image_size=16", "data.batch_size=4", "logger=csv", "trainer.precision=32",
    "trainer.accelerator=cpu",
)  # fmt: skip

PRESETS = sorted(path.stem for path in (REPOSITORY / "conf/aug").glob("*.yaml"))

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def picture(height, width, seed=0, tint=(1, 1, 1)):
    """Blotches at several scales, with detail down to single pixels, as a photo has."""
    rng, total = np.random.default_rng(seed), np.zeros((height, width, 3))
    for cells, weight in (3, 0.55), (12, 0.25), (max(height, width) // 4 + 1, 0.15):
        blotches = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        total += weight * np.asarray(blotches.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray(((total + 0.05 * rng.integers(0, 256, (height, width, 1))) * tint).astype(np.uint8))


def pictures(count, height, width):
    return np.stack([picture(height, width, seed) for seed in range(count)])


def make_photos(folder, each, seed=0):
    rng = np.random.default_rng(seed)
    for name, tint in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(each):
            height, width = rng.integers(50, 130, 2)
            picture(height, width, rng.integers(10**6), tint).save(folder / name / f"{number:02}.jpg", quality=90)


def as_tensor(image):
    return functional.pil_to_tensor(image.convert("RGB")).float()


def loader_of(images, ops, size, *, train=True, batch_size=None, views=1, seed=0, normalisation=LEVELS, **options):
    """A loader over an array or Photos, whose labels are the images' own numbers."""
    split = Split(images, np.arange(len(images)), list(map(str, range(len(images)))))
    target = Target((size, size) if isinstance(size, int) else size, normalisation)
    pipeline = Pipeline(parse_ops(ops, "aug.train"), target, train=train, source_size=split.image_size)
    return Loader(Order(split, batch_size or len(split) * views, train, seed, views), pipeline, **options)


def epoch(loader):
    """All of one pass: images, labels and indices."""
    return [torch.cat(parts).cpu() for parts in zip(*loader, strict=True)]


def load(*overrides, **options):
    return cropmill.load_data(
        "model.pretrained=false", "data.mirror=http://127.0.0.1:9", *map(str, overrides), **options
    )


def load_folder(root, *overrides, kind="folder"):
    return load(f"data={kind}", f"data.root='{root}'", "data.image_size=32", "data.batch_size=4", *overrides)


@contextmanager
def serving(handler):
    handler.log_message = lambda *_: None
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def command(*words):
    return [sys.executable, "-m", "cropmill", *map(str, words)]


def run(*words, cwd, status=0, env=None, **options):
    """The real command line, in a process of its own. Returns all that it printed."""
    env = (env or {}) | (
        {"PYTHONDONTWRITEBYTECODE": "1"} if options else {}
    )  # a limit on files' size would cut it short
    done = subprocess.run(
        command(*words), cwd=cwd, env=os.environ | env, text=True, stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300, **options,
    )  # fmt: skip
    assert done.returncode == status, done.stdout
    return done.stdout


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


def rows_of(table):
    return list(csv.DictReader(table.open(encoding="utf-8")))


def weights_of(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]


def losses_of(folder):
    return [float(row["train/loss"]) for row in rows_of(folder / "metrics.csv") if row["train/loss"]]
