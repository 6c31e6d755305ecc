"""Each kernel against torchvision's functional API, at the same parameters."""

import numpy as np
import pytest
import torch
from helpers import LEVELS, pictures
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as tv

from cropmill.augment.engine import Engine
from cropmill.augment.execute import Executor
from cropmill.augment.kernels.colour import autocontrast, equalize, turn_hue
from cropmill.augment.kernels.filters import sharpen
from cropmill.augment.kernels.pixels import word
from cropmill.augment.ops import GaussianBlur, colour, policies
from cropmill.augment.ops.affine import affine
from cropmill.augment.plan import Plan, Target
from cropmill.augment.random import Draw
from cropmill.data.decoding.photos import to_words

PIXELS = pictures(8, 30, 44)
PIXELS[6], PIXELS[7, ..., 1] = np.random.default_rng(0).integers(0, 256, PIXELS[6].shape), 77
IMAGES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
FACTORS = np.array([0, 0.3, 0.7, 1, 1.2, 1.6, 1.99, 0.55])


def ours(change, device="cpu"):
    plan = change(Plan.start(Target((30, 44), LEVELS), np.tile([30, 44], (8, 1))))
    executor = Executor(Engine(device), LEVELS)
    return executor.floats(executor.run(plan.steps, torch.from_numpy(to_words(PIXELS)).to(device))).cpu()


def theirs(function, *params):
    return torch.stack([function(image, *own) for image, *own in zip(IMAGES, *params, strict=True)]).float()


def on_pillow(function):
    return lambda image, *own: tv.pil_to_tensor(function(tv.to_pil_image(image), *own))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("seed", range(10))
def test_any_chain_of_pads_crops_and_flips_is_exact(mode, seed, device):
    rng, expected, changes = np.random.default_rng(seed), IMAGES, []
    for kind in rng.integers(0, 4, 6):
        size = np.array(expected.shape[2:])
        if kind == 0:
            top, left, bottom, right = rng.integers(0, 5, 4).tolist()
            padded = np.add(size, [top + bottom, left + right])
            changes.append(lambda p, a=(-top, -left), b=padded: p.crop(a, b, mode, word((1, 2, 3))))
            expected = tv.pad(expected, [left, top, right, bottom], [1, 2, 3] if mode == "constant" else None, mode)
        elif kind == 1:
            corners = rng.integers(0, 4, (8, 2))
            changes.append(lambda p, a=corners, b=size - 3: p.crop(a, b))
            expected = torch.stack([tv.crop(i, *c, *size - 3) for i, c in zip(expected, corners, strict=True)])
        else:
            where, flip = rng.random(8) < 0.5, tv.vertical_flip if kind == 2 else tv.horizontal_flip
            changes.append(lambda p, a=where, b=kind == 2: p.mirror(a, vertical=b))
            expected = torch.where(torch.from_numpy(where)[:, None, None, None], flip(expected), expected)

    def chain(plan):
        for change in changes:
            plan = change(plan)
        return plan

    assert torch.equal(ours(chain, device), expected.float())


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(11, 13), (30, 44), (64, 50)])
def test_resized_crops_are_within_two_levels_of_pillow(interpolation, size, device):
    rng = np.random.default_rng(1)
    corners, extents = rng.integers(0, 8, (8, 2)), rng.integers(3, 23, (8, 2))
    found = ours(lambda plan: plan.resize(size, interpolation, box=(corners, extents)), device)
    crop = on_pillow(
        lambda image, c, e: tv.resized_crop(image, *map(int, (*c, *e)), size, InterpolationMode(interpolation))
    )
    difference = (found - theirs(crop, corners, extents)).abs()
    assert difference.max() <= 2
    assert difference.mean() < 0.2


def test_nearest_resizing_is_exact():
    expected = tv.resize(IMAGES, [17, 99], InterpolationMode.NEAREST_EXACT)
    assert torch.equal(ours(lambda plan: plan.resize((17, 99), "nearest")), expected.float())


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        (colour.BRIGHTNESS, tv.adjust_brightness),
        (colour.CONTRAST, tv.adjust_contrast),
        (colour.SATURATION, tv.adjust_saturation),
    ],
)
def test_brightness_contrast_and_saturation(kind, function, device):
    found = ours(lambda plan: colour.adjust(plan, kind, FACTORS), device)
    assert (found - theirs(function, FACTORS)).abs().max() <= 2
    below_pillow = theirs(on_pillow(function), FACTORS) - found  # which rounds from 13.1, where we drop the fraction
    assert set(below_pillow.unique().tolist()) <= ({0, 1} if device == "cpu" else {-1, 0, 1})


def test_hue_is_within_a_level(device):
    turns = np.linspace(-0.5, 0.5, 8)
    assert (ours(lambda plan: plan.apply(turn_hue, turns), device) - theirs(tv.adjust_hue, turns)).abs().max() <= 1


def test_grayscale_is_pillows(device):
    assert torch.equal(ours(colour.grayscale, device), theirs(on_pillow(lambda image: tv.rgb_to_grayscale(image, 3))))


def test_lookup_tables_are_exact(device):
    bits, thresholds = np.arange(1, 9), np.array([0, 1, 64.5, 127, 128, 200, 254, 255])
    assert torch.equal(ours(lambda plan: colour.posterize(plan, bits), device), theirs(tv.posterize, bits.tolist()))
    assert torch.equal(ours(lambda plan: colour.solarize(plan, thresholds), device), theirs(tv.solarize, thresholds))
    assert torch.equal(ours(lambda plan: colour.solarize(plan, 0), device), theirs(tv.invert))
    assert torch.equal(ours(lambda plan: plan.apply(equalize), device), theirs(tv.equalize))
    assert torch.equal(ours(lambda plan: plan.apply(autocontrast), device), theirs(tv.autocontrast))


def test_sharpness_and_blur_are_within_a_level(device):
    assert (
        ours(lambda plan: plan.apply(sharpen, FACTORS), device) - theirs(tv.adjust_sharpness, FACTORS)
    ).abs().max() <= 1
    blurred = ours(lambda plan: GaussianBlur((5, 9), (1.3, 1.3)).plan(plan, Draw.at(0, 0, range(8))), device)
    assert (blurred - tv.gaussian_blur(IMAGES, [5, 9], [1.3, 1.3])).abs().max() <= 1


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_affine_transforms(interpolation, device):
    rng = np.random.default_rng(2)
    angle, scale = rng.uniform(-180, 180, 8), rng.uniform(0.6, 1.5, 8)
    shift, shear = rng.integers(-6, 7, (8, 2)), rng.uniform(-25, 25, (8, 2))
    found = ours(
        lambda p: affine(p, interpolation, (9, 8, 7), angle=angle, translate=shift.T, scale=scale, shear=shear.T),
        device,
    )
    mode = InterpolationMode(interpolation)
    expected = theirs(lambda i, *a: tv.affine(i, *a, mode, [9, 8, 7]), angle, shift.tolist(), scale, shear.tolist())
    # Nearest may round a tie the other way. Bilinear differs along the outline, which torchvision darkens.
    assert ((found - expected).abs() > 1).float().mean() < (0.001 if interpolation == "nearest" else 0.1)
    if interpolation == "bilinear":
        inside = theirs(
            lambda i, *a: tv.affine(torch.ones(1, 30, 44), *a, mode), angle, shift.tolist(), scale, shear.tolist()
        )
        assert ((found - expected).abs() * (inside > 0.9999)).max() <= 1


@pytest.mark.parametrize("name", policies.CHANGES)
@pytest.mark.parametrize("wide", [False, True])
def test_each_policy_change_at_each_strength(name, wide):
    from torchvision.transforms import v2

    reference = v2.TrivialAugmentWide() if wide else v2.AutoAugment()
    levels, signs = np.array([0, 1, 5, 9, 14, 22, 28, 30]), np.array([1, -1] * 4)
    table, signed = reference._AUGMENTATION_SPACE.get(name, (lambda *_: None, False))
    magnitudes = table(31, 30, 44)
    amounts = np.zeros(8) if magnitudes is None else magnitudes[levels].double().numpy() * (signs if signed else 1)
    choice, reach = np.full(8, policies.CHANGES.index(name)), policies.WIDE if wide else policies.STANDARD
    found = ours(lambda plan: policies.change(plan, choice, levels / 30, signs, reach, "nearest", None))
    fill = {"others": None}
    expected = theirs(
        lambda i, a: reference._apply_image_or_video_transform(i, name, float(a), InterpolationMode.NEAREST, fill),
        amounts,
    )
    assert ((found - expected).abs() > 2).float().mean() < 0.01
