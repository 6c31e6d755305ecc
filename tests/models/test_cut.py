"""A network that is cut in two gives the whole one's logits and gradients."""

import pytest
import timm
import torch
import torchvision
from torch import nn

from cropmill.models.cut import Cut, inputs_of, some_tokens
from cropmill.models.parts import stage_numbers

SMALL_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 4, "num_heads": 3}
NETWORKS = {
    "vit": lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, **SMALL_VIT),
    "vit, pooled": lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, global_pool="avg", **SMALL_VIT),
    "resnet": lambda: timm.create_model("test_resnet", num_classes=3),
    "convnext": lambda: timm.create_model("test_convnext", num_classes=3),
    "efficientnet": lambda: timm.create_model("test_efficientnet", num_classes=3),
    "squeezenet": lambda: torchvision.models.squeezenet1_1(num_classes=3),
}


@pytest.mark.parametrize("tail", [0, 1, 2])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_parts_give_the_wholes_logits_and_gradients(name, tail):
    torch.manual_seed(0)
    network, images, others = NETWORKS[name]().eval(), torch.randn(4, 3, 32, 32), torch.randn(5, 3, 32, 32)
    trained = [own for own, stage in stage_numbers(network).items() if stage <= tail]
    cut = Cut.of(network, tail, images)
    parts, whole = cut.rest(network, *inputs_of(network, [cut.entry], others)), network(others)
    torch.testing.assert_close(parts, whole, atol=1e-5, rtol=1e-4)
    ours, theirs = (torch.autograd.grad(own.square().sum(), trained) for own in (parts, whole))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(network(others), whole)  # it is left as it was


def test_the_frozen_blocks_arent_run_again():
    network, calls = NETWORKS["vit"]().eval(), []
    cut = Cut.of(network, 1, images := torch.randn(4, 3, 32, 32))
    (tokens,) = inputs_of(network, [cut.entry], images)
    for number, block in enumerate(network.blocks):
        block.mlp.register_forward_hook(lambda *_, number=number: calls.append(number))
    cut.rest(network, tokens)
    assert calls == [3]


def test_a_path_around_the_cut_is_found():
    class Skipping(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.head = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1), nn.Linear(4, 3)

        def forward(self, images):
            early = self.first(images)
            return self.head((self.second(early) + early).amax((2, 3)))

    torch.manual_seed(0)
    network, images = Skipping().eval(), torch.randn(4, 3, 8, 8)
    assert Cut.of(network, 1, images) is None
    assert Cut.of(network, 0, images) is not None


def test_each_image_keeps_its_class_token_and_patches_of_its_own():
    torch.manual_seed(0)
    tokens = torch.arange(6 * 18.0).view(6, 18, 1)
    kept = some_tokens(tokens, 0.75, prefix=2)[..., 0] - tokens[:, :1, 0]
    assert kept.shape == (6, 6)
    assert (kept[:, :2] == torch.tensor([0, 1])).all()
    assert all(len(set(own)) == 6 and max(own) < 18 for own in kept.tolist())
    assert len({frozenset(own) for own in kept.tolist()}) > 1
