"""Each op's parameters against those of torchvision's own sampler, by seeded statistical tests."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import LEVELS, epoch, loader_of
from scipy import stats
from torchvision.transforms import AutoAugmentPolicy, v2

from cropmill.augment import ops
from cropmill.augment.kernels.colour import turn_hue
from cropmill.augment.ops import policies
from cropmill.augment.ops.overlays import EIGENVALUES, EIGENVECTORS
from cropmill.augment.parse import parse_ops
from cropmill.augment.plan import Plan, Target
from cropmill.augment.random import Draw

N = 3000
LEAST_P = 1e-3


def planned(name, size=(60, 90), **arguments):
    (op,) = parse_ops([{name: arguments}], "test")
    return op.plan(Plan.start(Target((32, 32), LEVELS), np.tile(size, (N, 1))), Draw.at(0, 0, range(N)))


def sampled(transform, size=(60, 90)):
    torch.manual_seed(0)
    image = [torch.zeros(3, *size)]
    return [transform.make_params(image) for _ in range(N)]


def assert_alike(ours, theirs):
    ours, theirs = (np.asarray(own).reshape(len(own), -1) for own in (ours, theirs))
    for column in range(theirs.shape[1]):
        assert stats.ks_2samp(ours[:, column].round(4), theirs[:, column].round(4)).pvalue > LEAST_P, column


def assert_same_odds(ours, theirs):
    ours, theirs = Counter(ours), Counter(theirs)
    assert stats.chi2_contingency([[own[key] for key in ours | theirs] for own in (ours, theirs)]).pvalue > LEAST_P


def test_the_generator_is_splitmix64():
    from cropmill.augment.random import mix

    assert mix(np.array([1234567], np.uint64), [0, 1]).tolist() == [6457827717110365317, 3203168211198807973]


def test_streams_are_uniform_and_unrelated():
    draw = Draw.at(0, 0, range(N))
    others = (
        Draw.at(1, 0, range(N)),
        Draw.at(0, 1, range(N)),
        Draw.at(0, 0, range(1, N + 1)),
        draw.split(),
        draw.split(),
    )
    columns = np.array([draw.uniform(), draw.uniform(), *(other.uniform() for other in others)])
    assert all(stats.kstest(column, "uniform").pvalue > LEAST_P for column in columns)
    assert np.abs(np.corrcoef(columns) - np.eye(len(columns))).max() < 0.07


@pytest.mark.parametrize(("size", "scale"), [((60, 90), (0.08, 1)), ((20, 200), (0.08, 1)), ((200, 31), (0.9, 1))])
def test_random_resized_crop(size, scale):
    (window,) = planned("RandomResizedCrop", size, scale=scale).steps
    theirs = [[p["top"], p["left"], p["height"], p["width"]] for p in sampled(v2.RandomResizedCrop(32, scale), size)]
    assert_alike(np.hstack([window.corner, window.extent]), theirs)


@pytest.mark.parametrize(
    ("size", "arguments"), [((32, 32), {"padding": [1, 2, 3, 4]}), ((25, 50), {"pad_if_needed": True})]
)
def test_random_crop(size, arguments):
    (window,) = planned("RandomCrop", size, **arguments).steps
    theirs = [
        (p["top"] - p["padding"][1], p["left"] - p["padding"][0]) for p in sampled(v2.RandomCrop(32, **arguments), size)
    ]
    assert_same_odds(map(tuple, window.offset.tolist()), theirs)


def test_random_resize():
    assert_alike(
        planned("RandomResize", min_size=40, max_size=48).size[:, 0],
        [p["size"] for p in sampled(v2.RandomResize(40, 48))],
    )


def test_colour_jitter_amounts_and_order():
    arguments = {"brightness": 0.4, "contrast": 1.5, "saturation": [0.2, 0.9], "hue": 0.1}
    amounts, orders = np.zeros((N, 4)), [[] for _ in range(N)]
    for step in planned("ColorJitter", **arguments).steps:
        kinds = np.full(N, 3) if step.kernel is turn_hue else (2 * step.params[1] + step.params[2]).astype(int)
        for row in np.flatnonzero(step.active):
            amounts[row, kinds[row]] = step.params[0][row]
            orders[row].append(kinds[row])
    theirs = sampled(v2.ColorJitter(**arguments))
    assert_alike(amounts, [[p[f"{name}_factor"] for name in arguments] for p in theirs])
    assert_same_odds(map(tuple, orders), (tuple(p["fn_idx"].tolist()) for p in theirs))


def test_rotation_and_affine():
    from torchvision.transforms.v2.functional._geometry import _get_inverse_affine_matrix

    (step,) = planned("RandomRotation", degrees=[-5, 40]).steps
    angles = np.degrees(np.arctan2(step.params[0][:, 1, 0], step.params[0][:, 0, 0]))
    assert_alike(angles, [p["angle"] for p in sampled(v2.RandomRotation([-5, 40]))])
    arguments = {"degrees": 20, "translate": [0.1, 0.3], "scale": [0.7, 1.1], "shear": [-5, 10, 0, 20]}
    (step,) = planned("RandomAffine", **arguments).steps
    assert_alike(
        step.params[0], [_get_inverse_affine_matrix([45, 30], **p) for p in sampled(v2.RandomAffine(**arguments))]
    )


def test_blur():
    (step,) = planned("GaussianBlur", kernel_size=3, sigma=[0.5, 2]).steps
    sigmas = [np.sqrt(-0.5 / np.log(taps[:, 0] / taps[:, 1])) for taps in step.params]
    assert_alike(np.transpose(sigmas), [p["sigma"] for p in sampled(v2.GaussianBlur(3, (0.5, 2)))])


def test_erasing():
    (step,) = planned("RandomErasing", p=1, ratio=[0.3, 1.2]).steps
    theirs = sampled(v2.RandomErasing(ratio=(0.3, 1.2)))
    assert_alike(step.params[1], [[p["i"], p["j"], p["i"] + p["h"], p["j"] + p["w"]] for p in theirs])


def test_cutout_is_centred_anywhere():
    box = planned("Cutout", (32, 32)).steps[0].params[1]
    centres = np.random.default_rng(0).integers(0, 32, (N, 2))
    assert_alike(box, np.hstack([centres - 8, centres + 8]).clip(0, 32))


def test_mixup_and_cutmix():
    assert_alike(
        1 - planned("MixUp", alpha=0.4).mix.weight, [p["lam"] for p in sampled(v2.MixUp(alpha=0.4, num_classes=2))]
    )
    assert_alike(planned("CutMix").mix.box[:, [1, 0, 3, 2]], [p["box"] for p in sampled(v2.CutMix(num_classes=2))])


@pytest.mark.parametrize(
    "name", ["Grayscale", "Invert", "Autocontrast", "Equalize", "Erasing", "HorizontalFlip", "VerticalFlip"]
)
def test_default_probabilities(name):
    (step,) = planned(f"Random{name}").steps
    hits = step.flip.sum() if "Flip" in name else step.active.sum()
    assert stats.binomtest(hits, N, getattr(v2, f"Random{name}")().p).pvalue > LEAST_P


def test_random_apply_and_choice():
    (step,) = planned("RandomApply", p=0.8, transforms=[{"RandomInvert": {"p": 0.5}}]).steps
    assert stats.binomtest(step.active.sum(), N, 0.4).pvalue > LEAST_P
    first, second = planned("RandomChoice", p=[1, 3], transforms=["Grayscale", {"RandomInvert": {"p": 1}}]).steps
    assert (first.active != second.active).all()
    assert stats.binomtest(first.active.sum(), N, 0.25).pvalue > LEAST_P


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.TrivialAugmentWide(), v2.TrivialAugmentWide()),
        (ops.RandAugment(), v2.RandAugment()),
        *((ops.AutoAugment(policy.value), v2.AutoAugment(policy)) for policy in AutoAugmentPolicy),
    ],
)
def test_policies_pick_changes_and_strengths_as_torchvision_does(ours, theirs, monkeypatch):
    picked, expected, space = [], [], theirs._AUGMENTATION_SPACE
    bins = 10 if isinstance(ours, ops.AutoAugment) else 31

    def note(plan, choice, strength, sign, *_):
        for number, level, direction in zip(
            choice.astype(int), (strength * (bins - 1)).round().astype(int), sign, strict=True
        ):
            if name := number and policies.CHANGES[number]:
                magnitudes = space[name][0](bins, 60, 90)
                picked.append(
                    (
                        name,
                        0.0 if magnitudes is None else float(magnitudes[level]) * (direction if space[name][1] else 1),
                    )
                )
        return plan

    monkeypatch.setattr(policies, "change", note)
    ours.plan(Plan.start(Target((32, 32), LEVELS), np.tile([60, 90], (N, 1))), Draw.at(0, 0, range(N)))
    theirs._apply_image_or_video_transform = lambda image, name, magnitude, **_: (
        expected.append((name, magnitude)) or image
    )
    torch.manual_seed(0)
    for _ in range(N):
        theirs(torch.zeros(3, 60, 90, dtype=torch.uint8))
    expected = [change for change in expected if change[0] != "Identity"]
    assert_same_odds(picked, expected)
    assert len(picked) == pytest.approx(len(expected), rel=0.05)


def test_noise_is_normal_and_each_sample_has_its_own():
    gray = np.full((50, 16, 16, 3), 128, np.uint8)
    noise = (epoch(loader_of(gray, [{"GaussianNoise": {"mean": 0.05, "sigma": 0.08}}], 16))[0].flatten(1) - 128) / 255
    torch.manual_seed(0)
    assert_alike(
        noise.flatten(), v2.GaussianNoise(0.05, 0.08)(torch.full((3, 100, 100), 128 / 255)).flatten() - 128 / 255
    )
    assert (torch.corrcoef(noise) - torch.eye(50)).abs().max() < 0.2
    assert epoch(loader_of(gray, [{"GaussianNoise": {"sigma": 2}}], 16))[0].aminmax() == (0, 255)


def test_lighting_varies_along_the_principal_components():
    shifts = (epoch(loader_of(np.full((N, 1, 1, 3), 128, np.uint8), ["Lighting"], 1))[0].flatten(1).numpy() - 128) / 255
    for weights in (np.linalg.solve(EIGENVECTORS, shifts.T).T / EIGENVALUES).T:
        assert stats.kstest(weights / 0.1, "norm").pvalue > LEAST_P


def test_alternating_flip_shows_both_sides_in_two_epochs():
    loader = loader_of(np.tile(np.uint8([0, 255])[None, None, :, None], (200, 2, 1, 3)), ["AlternatingFlip"], 2)
    first, second = (images[indices.argsort(), 0, 0, 0] for images, _, indices in (epoch(loader), epoch(loader)))
    assert (first != second).all()
    assert 70 < first.count_nonzero() < 130
