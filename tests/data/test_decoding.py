"""Pixels against Pillow's, from files and from packs."""

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from helpers import as_tensor, epoch, loader_of, picture
from PIL import Image, ImageOps
from torchvision.transforms.v2 import functional as tv

from cropmill import UserError
from cropmill.augment.random import Draw
from cropmill.data import Files, Split
from cropmill.data.dataset import Dataset
from cropmill.data.decoding.photos import to_bytes
from cropmill.data.pack.writing import write_pack
from cropmill.data.sources.pack import pack

KINDS = {
    "444": {"subsampling": 0, "quality": 95},
    "422": {"subsampling": 1, "quality": 85},
    "420": {"subsampling": 2, "quality": 92},
    "rough": {"subsampling": 2, "quality": 40},
    "progressive": {"progressive": True, "quality": 90},
    "restarts": {"restart_marker_rows": 1, "quality": 90},
    "gray": {"quality": 90},
}


def decoded(photos, index=0):
    return to_bytes(np.array(photos.whole(index)))[..., :3]


def packed(photos, folder):
    write_pack(Dataset(Split(photos, np.zeros(len(photos)), ["a"]), None, None), folder / "pack", {}, None, None, 2)
    return pack(folder / "pack", "train").images


def with_orientation(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def differences_from_pillow(photos, files, side, views):
    """For each random crop, the mean difference over all of it, and over its outermost pixels."""
    loader = loader_of(photos, ["RandomResizedCrop", "RandomHorizontalFlip"], side, views=views)
    images, _, indices = epoch(loader)
    (window,) = loader.pipeline.plan(
        np.array([photos.size(i) for i in indices]), Draw.at(0, 0, range(len(indices)))
    ).steps
    originals = [ImageOps.exif_transpose(Image.open(files.name(i))).convert("RGB") for i in range(len(files))]
    whole, edges = [], []
    for image, index, corner, extent, flip in zip(
        images, indices, window.corner, window.extent, window.flip, strict=True
    ):
        expected = as_tensor(tv.resized_crop(originals[index], *corner.tolist(), *extent.tolist(), [side, side]))
        difference = (image - (expected.flip(2) if flip[1] else expected)).abs()
        whole.append(difference.mean())
        edges.append(torch.cat([difference[:, [0, -1]].flatten(), difference[:, :, [0, -1]].flatten()]).mean())
    return np.array(whole), np.array(edges)


@pytest.mark.parametrize("kind", KINDS)
def test_crops_are_within_a_level_of_pillows(kind, tmp_path):
    for number, size in enumerate([(97, 131), (240, 161), (64, 64), (17, 9), (150, 200), (150, 200)]):
        image = picture(*size, number).convert("L" if kind == "gray" else "RGB")
        image.save(tmp_path / f"{number}.jpg", exif=with_orientation([1, 1, 1, 1, 6, 3][number]), **KINDS[kind])
    files = Files(tmp_path, sorted(tmp_path.iterdir()))
    for photos, limit in (files, 0.3), (packed(files, tmp_path), 1):
        whole, edges = differences_from_pillow(photos, files, 64, views=8)
        assert whole.max() < limit
        assert edges.max() < limit


def test_large_photos_are_decoded_at_a_reduced_scale_and_stay_faithful(tmp_path):
    for orientation in 1, 3, 6, 7:
        picture(1003, 1501, orientation).save(
            tmp_path / f"{orientation}.jpg", quality=92, exif=with_orientation(orientation)
        )
    files = Files(tmp_path, sorted(tmp_path.iterdir()))
    for photos in files, packed(files, tmp_path):
        assert photos.read(0, (0, 0, 800, 800), 4).scale == 4
        whole, edges = differences_from_pillow(photos, files, 48, views=6)
        assert whole.max() < 1
        assert edges.mean() < 1


def test_only_the_rows_and_tiles_that_a_crop_needs_are_decoded(tmp_path):
    picture(400, 600).save(tmp_path / "a.jpg", quality=95)
    files, box = Files(tmp_path, ["a.jpg"]), (100, 200, 164, 264)
    for photos, most in (files, (170, 600)), (packed(files, tmp_path), (100, 130)):
        expected = np.array(photos.whole(0))[100:164, 200:264]
        patch = photos.read(0, box)
        assert np.less_equal(patch.words.shape, most).all()
        assert np.array_equal(patch.cut(box), expected)


def test_a_rotation_before_the_crop_matches_pillow(tmp_path):
    picture(150, 210).save(tmp_path / "a.jpg", quality=95)
    ops = [{"RandomRotation": {"degrees": [25, 25]}}, "RandomResizedCrop"]
    loader = loader_of(Files(tmp_path, ["a.jpg"]), ops, 48, views=12)
    _, window = loader.pipeline.plan(np.tile([150, 210], (12, 1)), Draw.at(0, 0, range(12))).steps
    rotated = tv.rotate(Image.open(tmp_path / "a.jpg"), 25)
    for image, corner, extent in zip(epoch(loader)[0], window.corner, window.extent, strict=True):
        expected = as_tensor(tv.resized_crop(rotated, *corner.tolist(), *extent.tolist(), [48, 48]))
        assert (image - expected).abs().mean() < 0.3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(kind, orientation, tmp_path):
    picture(20, 33).save(tmp_path / "a.img", kind, exif=with_orientation(orientation))
    with (tmp_path / "a.img").open("rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    files = Files(tmp_path, ["a.img"])
    assert expected.shape[:2] == files.size(0) == ((33, 20) if orientation > 4 else (20, 33))
    assert np.array_equal(decoded(files), expected)
    assert np.array_equal(
        to_bytes(np.array(files.read(0, (3, 5, 11, 19)).cut((3, 5, 11, 19))))[..., :3], expected[3:11, 5:19]
    )
    assert kind == "TIFF" or Files(tmp_path, ["a.img"], exif=False).size(0) == (20, 33)


def test_modes_are_shown_as_a_viewer_shows_them(tmp_path):
    ramp = np.tile(np.arange(0, 256, 16, dtype=np.uint8), (8, 1))
    gray, colour = np.dstack([ramp] * 3), np.asarray(picture(8, 16))
    over_white = colour * (ramp[..., None] / 255) + 255 - ramp[..., None]
    palette = Image.fromarray(colour).quantize(16)
    see_through = np.where(np.asarray(palette)[..., None] == 0, 255, np.asarray(palette.convert("RGB")))
    cases = [
        (Image.fromarray(ramp.astype(np.uint16) * 257), "PNG", {}, gray),
        (Image.fromarray(ramp.astype(np.uint16) * 257), "TIFF", {}, gray),
        (Image.fromarray(ramp.astype(np.uint16) * 257), "PNG", {"transparency": 0}, np.where(gray == 0, 255, gray)),
        (Image.fromarray(ramp / np.float32(255)), "TIFF", {}, gray),
        (Image.fromarray(ramp > 100), "BMP", {}, (gray > 100) * 255),
        (Image.fromarray(np.dstack([colour, ramp])), "PNG", {}, over_white),
        (Image.fromarray(np.dstack([colour, ramp])), "WEBP", {"lossless": True}, over_white),
        (Image.fromarray(np.dstack([0 * ramp, ramp])), "PNG", {}, 255 - gray),
        (palette, "GIF", {"transparency": 0}, see_through),
        (palette, "PNG", {"transparency": 0}, see_through),
        (Image.fromarray(colour).convert("CMYK"), "JPEG", {"quality": 100}, colour),
    ]
    for number, (image, kind, options, expected) in enumerate(cases):
        image.save(tmp_path / "misnamed.jpg", kind, **options)
        assert np.abs(decoded(Files(tmp_path, ["misnamed.jpg"])).astype(int) - expected).max() <= 1, number


def png_claiming(height, width):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


def saved(kind):
    file = io.BytesIO()
    picture(90, 90).save(file, kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "damaged, or isn't"),
        (saved("JPEG")[:1500], "truncated"),
        (saved("PNG")[:1500], "truncated"),
        (saved("BMP")[:1500], "truncated"),
        (png_claiming(20_000, 20_000), "limit"),
        (png_claiming(10**6, 10**6), "limit"),
        (saved("JPEG").replace(b"\x08\0\x5a\0\x5a", b"\x08\xf0\0\xf0\0"), "limit"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "pillow-heif"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_damage_is_found_by_the_quick_check_and_named(contents, reason, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(contents)
    with pytest.raises(UserError, match=rf"bad\.jpg: .*{reason}"):
        Files(tmp_path, ["bad.jpg"]).check(0)


def test_200_megapixels_are_within_the_limit_and_pillows_own_is_left_alone(tmp_path):
    before = Image.MAX_IMAGE_PIXELS
    (tmp_path / "a.png").write_bytes(png_claiming(12_240, 16_320))
    assert Files(tmp_path, ["a.png"]).size(0) == (12_240, 16_320)
    assert before == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("seed", range(30))
def test_a_corrupted_jpeg_gives_pillows_verdict_and_never_another_images_pixels(seed, tmp_path):
    rng, data = np.random.default_rng(seed), bytearray(saved("JPEG"))
    at = rng.integers(700, len(data) - 10)
    data[at : at + 3] = [0xFF, rng.choice([0xD0, 0xD9, 0xC4, 0x01]), 0]
    (tmp_path / "a.jpg").write_bytes(data)
    try:
        expected = np.asarray(Image.open(tmp_path / "a.jpg").convert("RGB"))
    except OSError:
        with pytest.raises(UserError):
            decoded(Files(tmp_path, ["a.jpg"]))
    else:
        assert np.array_equal(decoded(Files(tmp_path, ["a.jpg"])), expected)
