import random

import pytest
import torch
from helpers import pictures
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image
from torch.nn.functional import conv2d, normalize, unfold

from cropmill import UserError
from cropmill.models import winograd
from cropmill.models.build import Architecture
from cropmill.models.codebook import Codebook, CodebookNet
from cropmill.models.whitening import principal_filters

SHAPE = {"codes": 32, "stride": 4, "width": 32, "stages": [[32, 48], [40]], "mirror": True}


def network(**changes):
    return CodebookNet(5, 3, **SHAPE | changes)


def distance(ours, theirs):
    return float((ours - theirs).detach().norm() / theirs.detach().norm())


@pytest.mark.parametrize(
    ("dtype", "height"), [(dtype, side + 1) for dtype, most in winograd.LONGEST_SIDE.items() for side in range(most)]
)
def test_winograd_and_its_gradients_are_torchs_convolution(dtype, height):
    torch.manual_seed(height)
    width = random.Random(height).randint(1, winograd.LONGEST_SIDE[dtype])
    inputs = torch.randn(3, 5, height, width).requires_grad_(), torch.randn(7, 5, 3, 3).requires_grad_()
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        ours = winograd.winograd(*inputs)
    theirs, pull = conv2d(*(tensor.double() for tensor in inputs), padding=1), torch.randn_like(ours)
    tolerance = 2e-4 if dtype == torch.float32 else 0.025
    assert ours.dtype == dtype
    assert distance(ours, theirs) < tolerance
    for own, reference in zip(*(torch.autograd.grad(y, inputs, pull) for y in (ours, theirs)), strict=True):
        assert distance(own, reference) < tolerance


@pytest.mark.parametrize(
    ("training", "bf16", "expected"), [(True, False, [8, 8, 4]), (True, True, [4]), (False, False, [])]
)
def test_evaluation_and_large_maps_in_bf16_use_the_plain_convolution(training, bf16, expected, monkeypatch):
    sides, real = [], winograd.winograd
    monkeypatch.setattr(winograd, "winograd", lambda x, filters: sides.append(x.shape[2]) or real(x, filters))
    with torch.autocast("cpu", enabled=bf16):
        network().train(training)(torch.randn(winograd.FEWEST_IMAGES, 3, 32, 32))
    assert sides == expected


def test_mirrored_filters_give_an_image_and_its_mirror_the_same_logits():
    images = torch.randn(4, 3, 32, 32)
    for mirror in True, False:
        own = network(mirror=mirror).eval()
        assert (distance(own(images.flip(3)), own(images)) < 1e-5) == mirror


def test_the_codebook_fits_a_photos_patches_as_well_as_scikit_learns_k_means():
    torch.manual_seed(0)
    photo = torch.tensor(load_sample_image("china.jpg")[:256, :256]).movedim(2, 0)[None] / 64 - 2
    patches = unfold(photo, 3, padding=1)[0].T
    directions, scaled = principal_filters(patches)
    whitening = directions.T @ scaled

    def fit(filters):
        return float((patches @ filters.T).amax(1).mean())

    book = Codebook(3, 32, 4)
    at_random = fit(normalize(book.filters().flatten(1)) @ whitening)
    book.learn_from(photo)
    centres = KMeans(32, random_state=0).fit(normalize(patches[::7] @ whitening)).cluster_centers_
    theirs = fit(normalize(torch.tensor(centres).float()) @ whitening)
    assert at_random < 0.8 * theirs < 0.97 * theirs < fit(book.filters().flatten(1)) < 1.1 * theirs


@pytest.mark.parametrize("images", [torch.zeros(2, 3, 8, 8), torch.from_numpy(pictures(1, 9, 20)).movedim(3, 1) / 64])
def test_blank_or_few_images_leave_the_codebook_usable(images):
    own = network()
    own.learn_from(images)
    assert own.eval()(images).isfinite().all()


@pytest.mark.parametrize("changes", [{"codes": 7}, {"stride": 0}, {"stages": [32, 64]}, {"stages": [[32], []]}])
def test_faulty_shapes_are_refused(changes):
    with pytest.raises(UserError, match=f"model.{next(iter(changes))} is"):
        Architecture("cropmill.models.codebook.CodebookNet", 10, 3, (32, 32), options=SHAPE | changes).build()
