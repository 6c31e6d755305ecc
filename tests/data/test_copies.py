"""Copies of an image are found, and images that only look alike are left apart."""

import numpy as np
import pytest
from helpers import load_folder, picture
from PIL import Image, ImageDraw

from cropmill.data import Files, Split
from cropmill.data.splitting.contents import contents_of

COPIES = {
    "jpg": lambda image, path: image.save(path, quality=50),
    "webp": lambda image, path: image.save(path, quality=75),
    "half.jpg": lambda image, path: image.resize((image.width // 2, image.height // 2)).save(path),
    "square.png": lambda image, path: image.resize((224, 224), Image.Resampling.BILINEAR).save(path),
}


def x_ray(rng):
    y, x = np.mgrid[-1:1:200j, -1:1:200j]
    chest = 30 + 150 * np.exp(-1.5 * x**2 - y**2) + 12 * np.sin(25 * y)
    spot = 25 * np.exp(-((x - rng.uniform(-0.6, 0.6)) ** 2 + (y - rng.uniform(-0.6, 0.6)) ** 2) / 0.002)
    return Image.fromarray((chest + spot + rng.normal(0, 6, x.shape)).clip(0, 255).astype(np.uint8))


def part(number):
    image, (y, x) = Image.new("RGB", (200, 200), (230,) * 3), divmod(number, 8)
    ImageDraw.Draw(image).ellipse((80 + 2 * x, 80 + 2 * y, 110 + 2 * x, 110 + 2 * y), (90,) * 3)
    return image


def groups_in(folder):
    names = sorted(path.name for path in folder.iterdir())
    groups = contents_of(Split(Files(folder, names), np.zeros(len(names)), ["a"]), 2, signed=True).groups()
    return sorted(
        sorted({name.split(".")[0] for name, own in zip(names, groups, strict=True) if own == g}) for g in set(groups)
    )


@pytest.mark.parametrize("kind", ["photos", "x-rays", "parts", "tints"])
def test_copies_are_together_and_look_alikes_apart(kind, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(40):
        image = {
            "photos": lambda n=number: picture(*rng.integers(150, 400, 2), n),
            "x-rays": lambda: x_ray(rng),
            "parts": lambda n=number: part(n),
            "tints": lambda n=number: picture(90, 90, n // 2, (1, 0.7, 0.4) if n % 2 else (0.6, 0.83, 0.8)),
        }[kind]()
        image.save(tmp_path / f"{number}.png")
        if number < 8:
            suffix, save = list(COPIES.items())[number % 4]
            save(image, tmp_path / f"{number}.{suffix}")
    assert groups_in(tmp_path) == sorted([str(number)] for number in range(40))


@pytest.mark.parametrize("seed", range(3))
def test_copies_never_lie_on_both_sides_of_the_hold_out(seed, tmp_path):
    for number in range(20):
        (folder := tmp_path / str(number % 2)).mkdir(exist_ok=True)
        for suffix, save in COPIES.items():
            save(picture(120, 160, number), folder / f"{number}.{suffix}")
    dataset = load_folder(tmp_path, "data.val_fraction=0.3", f"data.split_seed={seed}").dataset
    train, val = ({own.photos.name(row).split(".")[0] for row in own.rows} for own in (dataset.train, dataset.val))
    assert (len(train), len(val), train & val) == (14, 6, set())


def test_a_file_is_decoded_once_until_it_changes(tmp_path, monkeypatch):
    from cropmill.data.splitting import contents

    decoded, signature_of = [], contents.signature_of
    monkeypatch.setattr(contents, "signature_of", lambda *own: decoded.append(own[1]) or signature_of(*own))
    for number in range(4):
        picture(40, 40, number).save(tmp_path / f"{number}.png")
    assert len(groups_in(tmp_path)) == len(groups_in(tmp_path)) == len(decoded) == 4
    picture(40, 40, 0).save(tmp_path / "3.png")
    assert (groups_in(tmp_path)[0], decoded[4:]) == (["0", "3"], [3])


def test_inspect_finds_a_resized_copy_across_splits(cli, photos, tmp_path):
    import shutil

    root = shutil.copytree(photos, tmp_path / "set")
    COPIES["half.jpg"](Image.open(root / "train/red/01.jpg"), root / "test/red/small.jpg")
    assert "0 group(s) within a split, 1 across splits" in cli("inspect", "data=folder", "data.root=set")
