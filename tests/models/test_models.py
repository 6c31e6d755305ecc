import pytest
import timm
import torch
from torch import nn
from torchvision import models

from cropmill import UserError
from cropmill.config.compose import compose
from cropmill.config.settings import Settings
from cropmill.models.build import Architecture, expected_input
from cropmill.models.folding import fold_batch_norms
from cropmill.models.parts import head_of, stage_numbers
from cropmill.models.resnet import DropPath


def architecture(*overrides, channels=3, size=32, classes=10, **more):
    model = Settings.of(compose("train", overrides)).model
    return Architecture(model.target, classes, channels, (size, size), options=model.options, **more)


@pytest.mark.parametrize(
    ("name", "millions"), [("resnet20", 0.27), ("resnet56", 0.85), ("wrn16_8", 11.0), ("wrn28_10", 36.5)]
)
def test_sizes_are_the_papers(name, millions):
    with torch.device("meta"):
        network = architecture(f"model={name}").build()
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.01)


@pytest.mark.parametrize(
    "choice",
    [
        "small_cnn", "resnet20", "resnet18", "resnet50", "vit_mini", "whitening", "codebook",
        "timm model.name=convnext_atto", "timm model.name=mobilenetv3_small_050",
        "torchvision model.name=resnet18", "torchvision model.name=squeezenet1_1",
        "torchvision model.name=mobilenet_v2",
    ],
)  # fmt: skip
def test_classes_and_channels_come_from_the_data(choice):
    spec = architecture(*f"model={choice}".split(), channels=1, size=28, classes=7, small_stem=True)
    network = spec.build()
    assert network(torch.randn(2, 1, 28, 28)).shape == (2, 7)
    assert len(head_of(network).weight) == 7


@pytest.mark.parametrize("choice", ["resnet18", "torchvision model.name=resnet18"])
def test_a_small_stem_keeps_the_resolution(choice):
    for small_stem, side in (True, 32), (False, 8):
        network, seen = architecture(*f"model={choice}".split(), small_stem=small_stem).build(), []
        network.layer1.register_forward_hook(lambda _, __, output, seen=seen: seen.append(output.shape[2]))
        network(torch.randn(2, 3, 32, 32))
        assert seen == [side]


def test_torchvisions_weights_are_loaded_under_a_new_head(tmp_path, monkeypatch):
    published = models.squeezenet1_1().state_dict()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(published, tmp_path / "hub/checkpoints" / models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2])
    spec = architecture("model=torchvision", "model.name=squeezenet1_1", channels=1)
    own = spec.build(pretrained=True).state_dict()
    assert torch.equal(own["features.3.squeeze.weight"], published["features.3.squeeze.weight"])
    assert torch.equal(own["features.0.weight"], published["features.0.weight"].sum(1, keepdim=True))
    assert expected_input(spec.target, spec.options).crop_fraction == 0.875


@pytest.mark.parametrize(
    ("choice", "pretrained", "message"),
    [
        ("timm model.name=resnet81", False, "timm has no model 'resnet81'"),
        ("torchvision model.name=resnet", False, "closest: 'resnet"),
        ("resnet20", True, "no pretrained weights"),
        ("resnet20 model.depth=21", False, r"6n \+ 2"),
        ("resnet20 +model.widht=2", False, "no setting 'widht'"),
        ("timm model.name=test_resnet", True, "cannot fetch the weights"),
    ],
)
def test_faulty_choices(choice, pretrained, message, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=message):
        architecture(*f"model={choice}".split()).build(pretrained)


def test_images_that_are_too_small_are_refused():
    spec = architecture("model=whitening")
    with pytest.raises(UserError, match="can't take 4×4 images"):
        spec.try_out(spec.build(), (4, 4))


def test_the_whitening_layer_decorrelates():
    from helpers import pictures

    images = torch.from_numpy(pictures(20, 32, 32)).permute(0, 3, 1, 2) / 8.0
    network = architecture("model=whitening").build()
    network.learn_from(images)
    outputs = nn.functional.conv2d(images, network.whiten.weight[:12]).transpose(0, 1).flatten(1)
    torch.testing.assert_close(outputs @ outputs.T / outputs.shape[1], torch.eye(12), atol=0.1, rtol=0)


def test_stochastic_depth_is_torchvisions():
    from torchvision.ops import stochastic_depth

    x = torch.randn(50, 2, 3, 3)
    torch.manual_seed(0)
    ours = DropPath(0.3)(x)
    torch.manual_seed(0)
    torch.testing.assert_close(ours, stochastic_depth(x, 0.3, "row"))
    assert DropPath(0.3).eval()(x) is x


def test_stages_of_a_vit_are_timms_layers():
    from timm.optim import param_groups_layer_decay

    network = timm.create_model("vit_tiny_patch16_224", depth=3)
    theirs = {
        p: group["lr_scale"] for group in param_groups_layer_decay(network, layer_decay=0.5) for p in group["params"]
    }
    ours = stage_numbers(network)
    assert [0.5 ** ours[p] for p in network.parameters()] == [theirs[p] for p in network.parameters()]


def test_folding_batch_norms_changes_nothing():
    network, images = architecture("model=resnet18").build(), torch.randn(4, 3, 32, 32)
    network(images * 2 + 1)
    expected = network.eval()(images)
    folded = fold_batch_norms(network)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(images), expected, atol=1e-4, rtol=1e-4)
