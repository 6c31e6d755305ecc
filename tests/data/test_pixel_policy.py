"""Deep, transparent and turned images keep their content, and a model always sees them as it did in training."""

import json
import shutil
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import timm
import torch
from helpers import TINY, epoch, load_folder, picture, rows_of
from PIL import Image, ImageOps, PngImagePlugin
from safetensors import safe_open

from cropmill import UserError
from cropmill.data import Files
from cropmill.data.decoding.photos import to_bytes

XMP = '<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def originals():
    """Some are dimmer than others, and the first has black and white."""
    images = [np.asarray(picture(24, 32, seed)) // (1 + seed % 2) for seed in range(8)]
    images[0][0, :2] = [[0] * 3, [255] * 3]
    return images


def save_all(root, suffix, save):
    for number, image in enumerate(originals()):
        (root / str(number // 4)).mkdir(parents=True, exist_ok=True)
        save(root / f"{number // 4}/{number}{suffix}", image)
    return root


def decoded(root, *words, kind="folder"):
    data = load_folder(root, "data.val_fraction=0", *words, kind=kind)
    photos = data.dataset.train.photos
    return np.stack([to_bytes(np.array(photos.whole(row)))[..., :3] for row in range(len(photos))]).astype(int), data


def write_deep(path, values, **options):
    if path.suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    else:
        tifffile.imwrite(path, values, **{"photometric": "rgb" if values.ndim == 3 else "minisblack"} | options)


@pytest.mark.parametrize("gray", [True, False])
@pytest.mark.parametrize(
    ("suffix", "dtype", "black", "white"),
    [
        (".tif", np.float32, 15, 35),
        (".tif", np.float32, 0, 1),
        (".tif", np.float64, -1e-6, 1e-6),
        (".tif", np.uint16, 0, 4095),
        (".png", np.uint16, 0, 4095),
        (".png", np.uint16, 30_000, 31_000),
        (".png", np.uint16, 0, 65_535),
        (".tif", np.int16, -1000, 200),
        (".tif", np.int32, 0, 10**7),
        (".tif", np.uint32, 2**31, 2**32 - 1),
    ],
)
def test_one_range_is_found_for_the_whole_dataset(suffix, dtype, black, white, gray, tmp_path):
    def save(path, image):
        values = black + (image[..., 0] if gray else image) / 255 * (white - black)
        write_deep(path, (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype))

    found, data = decoded(save_all(tmp_path, suffix, save))
    assert np.abs(found - np.stack(originals())[..., : 1 if gray else 3]).max() <= 1
    assert data.preprocessing.pixels.value_range == pytest.approx((black, white))
    assert "data.value_range" in data.dataset.notes[-1]


def test_markers_planes_compression_and_the_users_range(tmp_path):
    def save(path, image):
        values = image.astype(np.float32) * 10
        values[-2:, :, 0], values[-2:, :, 1] = -9999 * 100, np.nan
        write_deep(path, values.transpose(2, 0, 1), planarconfig="separate", compression="lzw")

    expected = np.stack(originals())[:, :-2]
    assert np.array_equal(decoded(save_all(tmp_path, ".tif", save))[0][:, :-2], expected)
    assert np.abs(decoded(tmp_path, "data.value_range=[0,5100]")[0][:, :-2] - expected / 2).max() <= 0.5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_many_bands_are_named_as_such(dtype, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8, 13), dtype), photometric="minisblack", planarconfig="contig")
    with pytest.raises(UserError, match="13 bands, which aren't supported"):
        Files(tmp_path, ["a.tif"]).check(0)


@pytest.mark.parametrize(("inks", "background"), [((0, 0), 255), ((255, 255), 0), ((0, 255), 128)])
def test_drawings_show_on_the_background(inks, background, tmp_path):
    def save(path, image):
        ink = np.full_like(image, inks[int(path.parent.name)])
        Image.fromarray(np.dstack([ink, (image[..., 0] > image[..., 0].mean()) * np.uint8(255)])).save(path)

    found, data = decoded(save_all(tmp_path, ".png", save))
    assert data.preprocessing.pixels.background == background
    assert [set(np.unique(image)) for image in found] == [{inks[n // 4], background} for n in range(8)]


def with_last_chunk(path, kind, data):
    chunk, png = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)),
        path.read_bytes(),
    )
    path.write_bytes(png[:-12] + chunk + png[-12:])


@pytest.mark.parametrize("where", ["late exif", "late xmp", "png xmp", "jpeg xmp", "webp xmp"])
def test_an_orientation_is_found_wherever_pillow_finds_it(where, tmp_path):
    path, exif, text = tmp_path / "a", Image.Exif(), PngImagePlugin.PngInfo()
    exif[274] = 6
    text.add_itxt("XML:com.adobe.xmp", XMP)
    kind = where.split()[0].replace("late", "png")
    picture(20, 33).save(
        path, kind, **{"pnginfo": text} if where == "png xmp" else {} if kind == "png" else {"xmp": XMP.encode()}
    )
    if where.startswith("late"):
        late = (
            (b"eXIf", exif.tobytes()[6:])
            if "exif" in where
            else (b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP.encode())
        )
        with_last_chunk(path, *late)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert expected.shape == (33, 20, 3)
    assert np.array_equal(to_bytes(np.array(Files(tmp_path, ["a"]).whole(0)))[..., :3], expected)


def test_a_large_profile_and_a_jpeg_coded_as_rgb(cli, tmp_path):
    def save(path, image):
        kind, options = (
            ("PNG", {"icc_profile": bytes(1_500_000)}) if path.parent.name == "0" else ("JPEG", {"keep_rgb": True})
        )
        Image.fromarray(image).save(path, kind, quality=100, **options)

    found = decoded(save_all(tmp_path / "set", ".jpg", save))[0]
    assert np.abs(found - np.stack(originals())).max() <= 2
    cli("pack", "data=folder", "data.root=set", "output=p")
    assert np.array_equal(decoded(tmp_path / "p", kind="pack")[0], found)
    assert PngImagePlugin.MAX_TEXT_CHUNK == 1 << 20


@pytest.mark.parametrize("mode", ["squash", "border"])
def test_timms_crop_modes(mode, photos, monkeypatch):
    name = "convnext_tiny.fb_in22k_ft_in1k_384"
    config = timm.get_pretrained_cfg(name)
    assert config.crop_mode == "squash"
    config = replace(config, crop_mode=mode, crop_pct=0.9)
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda _: config)
    data = load_folder(photos, "model=timm", f"model.name={name}", "model.pretrained=true")
    keys = {key: getattr(config, key) for key in ("mean", "std", "interpolation", "crop_pct", "crop_mode")}
    theirs, (images, _, indices) = timm.data.create_transform(32, **keys), epoch(data.test_dataloader())
    expected = torch.stack([theirs(Image.open(data.dataset.test.photos.name(row))) for row in indices])
    assert (images - expected).abs().max() * min(config.std) * 255 <= 2.01


def test_the_policy_travels_with_the_model(quick, tmp_path):
    exif = Image.Exif()
    exif[274] = 6

    def save(path, image):
        if int(path.stem) % 2:
            Image.fromarray(np.dstack([np.full_like(image, 255), image[..., 0]])).save(path, exif=exif)
        else:
            write_deep(path, image.astype(np.uint16) * 3 + 1000)

    save_all(tmp_path / "set", ".png", save)
    data = "data=folder", "data.root=set", "data.exif=false"
    quick("train", *data, "data.val_fraction=0", *TINY, "trainer.max_epochs=3", "hydra.run.dir=r")
    quick("export", "ckpt=r", "format=safetensors")
    told = json.loads(safe_open("model.safetensors", "pt").metadata()["preprocessing"])
    assert (told["exif"], told["value_range"], told["background"]) == (False, [1000, 1765], 0)

    shutil.copytree("set", "again")
    quick("pack", *data, "output=p")
    quick("pack", *data, "output=small", "max_side=31")
    for folder, words in (
        ("own", ["split=train"]),
        ("other", ["data.root=again"]),
        ("packed", ["data=pack", "data.root=p"]),
    ):
        quick("evaluate", "ckpt=r", *words, f"hydra.run.dir={folder}")
    quick("predict", "ckpt=model.safetensors", "input=set")
    quick("predict", "ckpt=r", "input=set/1/6.png", "output=one.csv")
    expected, *others = (
        [float(row["probability"]) for row in rows_of(Path(folder, "predictions.csv"))]
        for folder in ("own", "other", "packed", ".")
    )
    assert others == [pytest.approx(expected, abs=1e-4)] * 3
    assert float(rows_of(Path("one.csv"))[0]["probability"]) == pytest.approx(expected[6], abs=1e-4)
    assert (
        decoded(tmp_path / "small", kind="pack")[1].preprocessing.pixels
        == decoded(tmp_path / "set", data[2])[1].preprocessing.pixels
    )
    assert "was packed with data.exif=false" in quick(
        "evaluate", "ckpt=r", "data=pack", "data.root=p", "data.exif=true", status=1
    )


def test_a_stack_of_planes_isnt_taken_for_its_first(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 8, 8), np.uint16))
    with pytest.raises(UserError, match="stack of several bands"):
        Files(tmp_path, ["a.tif"]).check(0)
