"""Whole pipelines: the presets, what is refused, users' own ops, and compiling."""

from dataclasses import dataclass, replace
from importlib.resources import files

import numpy as np
import pytest
import torch
from helpers import PRESETS, as_tensor, epoch, load, load_folder, loader_of, picture, pictures
from PIL import Image
from torchvision import transforms

from benchmarks.reference import counterpart
from cropmill import UserError
from cropmill.augment import Draw, Plan
from cropmill.augment.normalisation import NAMED
from cropmill.config.compose import compose
from cropmill.config.settings import Settings
from cropmill.data import Files, Split
from cropmill.data.dataset import Dataset
from cropmill.training.datamodule import ImageData

DATASETS = sorted(file.name.removesuffix(".yaml") for file in (files("cropmill.conf") / "data").iterdir())


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    root = tmp_path_factory.mktemp("awkward")
    sizes = [(1, 1), (2, 3), (5, 300), (300, 7), (64, 48), (33, 100)]
    for number, size in enumerate(sizes):
        picture(*size).save(root / f"{number}.{'jpg' if number % 2 else 'png'}")
    return Files(root, sorted(root.iterdir()))


def module_for(images, config):
    settings, split = Settings.of(config), Split(images, np.arange(len(images)) % 2, ["a", "b"])
    return ImageData.of_dataset(settings, Dataset(split, split, None), "cpu", 2)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs_on_every_kind_of_image(preset, awkward):
    small, photos = (
        compose("train", ["data=digits", f"aug={preset}"]),
        compose("train", ["data=imagenet", f"aug={preset}"]),
    )
    arrays = pictures(6, 8, 8)[..., :1], pictures(6, 32, 32), pictures(6, 12, 20), pictures(6, 1, 1)
    cases = [(small, array, None) for array in arrays] + [
        (small, arrays[1], [20, 28]),
        (photos, awkward, 16),
        (photos, awkward, [24, 16]),
    ]
    for config, images, size in cases:
        for channels in 1, 3:
            data = module_for(images, config | {"data": config["data"] | {"image_size": size, "channels": channels}})
            shape = (6, channels, *(np.broadcast_to(size, 2) if size else images.shape[1:3]))
            for loader in data.train_dataloader(), data.val_dataloader():
                (batch,) = loader
                assert batch.images.shape == shape
                assert batch.images.dtype == torch.float32
                assert batch.images.is_contiguous()
                assert batch.images.isfinite().all()


@pytest.mark.parametrize("dataset", sorted(set(DATASETS) - {"pack"}))
def test_every_dataset_composes_with_the_presets_that_read_its_settings(dataset, awkward):
    for preset in "randaugment", "caffe", "none":
        config = compose(
            "train",
            [
                f"data={dataset}",
                f"aug={preset}",
                *["data.root=."] * (dataset not in ("digits", "fake", "hf")),
                *["data.name=any"] * (dataset in ("torchvision", "hf")),
            ],
        )
        mean, is_photos = config["data"]["recipe"]["mean"], config["data"]["image_size"] == 224
        data = module_for(awkward if is_photos else pictures(6, 32, 32)[..., : len(mean or "rgb")], config)
        side = (227 if preset == "caffe" else 224) if is_photos else 32
        assert {batch.images.shape[2:] for batch in (*data.train_dataloader(), *data.val_dataloader())} == {
            (side, side)
        }


@pytest.mark.parametrize(
    "preset", ["resized_crop", "jitter_light", "caffe", "squash", "squash_crop", "scale_width_crop"]
)
def test_evaluation_matches_torchvision(preset, photos):
    data = load_folder(photos, f"aug={preset}", "data.image_size=56", "data.normalize=none")
    pipeline, (images, _, indices) = data.eval_pipeline, epoch(data.test_dataloader())
    reference = transforms.Compose([counterpart(op, pipeline.target) for op in pipeline.ops])
    expected = torch.stack([as_tensor(reference(Image.open(data.dataset.test.photos.name(i)))) for i in indices])
    assert (images * 255 - expected).abs().max() <= 2.001


def test_caffe_is_bgr_less_its_mean(photos):
    plain = epoch(load_folder(photos, "aug=caffe", "data.normalize=none").test_dataloader())[0]
    caffe = epoch(load_folder(photos, "aug=caffe").test_dataloader())[0]
    torch.testing.assert_close(caffe, plain.flip(1) * 255 - torch.tensor([104, 117, 128])[:, None, None])


def test_whose_statistics_win(photos):
    def chosen(*overrides):
        target = load_folder(photos, *overrides).preprocessing.target
        return target.normalisation.mean[0], target.interpolation, target.crop_fraction

    assert chosen() == (0.485, "bilinear", 0.875)
    assert chosen("aug=autoaugment") == (0.5, "bilinear", 1)
    assert chosen("aug=autoaugment", "model.pretrained=true") == (0.485, "bicubic", 0.95)
    assert chosen("model.pretrained=true", "data.normalize=none", "data.crop_fraction=0.5") == (0, "bicubic", 0.5)


def test_computed_statistics_normalise_the_training_images():
    images = epoch(load("data.batch_size=1294").train_dataloader())[0]
    assert images.mean() == pytest.approx(0, abs=1e-3)
    assert images.std() == pytest.approx(1, abs=1e-3)


def test_a_compose_ports_line_by_line():
    lines = "{RandomCrop:{size:8,padding:1}},ToTensor,{RandomErasing:{p:1}},{Normalize:{mean:[0.25],std:[0.5]}}"
    data = load(f"aug.train=[{lines}]")
    assert epoch(data.train_dataloader())[0].min() == -0.5  # erased to black, because Normalize comes after
    assert epoch(data.test_dataloader())[0].aminmax() == (-0.5, 1.5)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("aug.eval=[RandomHorizontalFlip]", "aug.eval has RandomHorizontalFlip.*random"),
        ("aug.eval=[AlternatingFlip]", "which is random"),
        (f"aug.eval=[{__name__}.shake]", "which is random"),
        ("aug.train=[{RandomResize:{min_size:8,max_size:12}}]", "varying size"),
        ("aug.train=[{CenterCrop:{size:6}}]", "gives 6×6 images, but data.image_size is 8×8"),
        ("aug.train=[{RandomCrop:{size:9}}]", "RandomCrop needs 9×9"),
        ("aug.train=[ColourJitter]", r"no op 'ColourJitter' \(closest: 'ColorJitter'\)"),
        ("aug.train=[{RandomCrop:{pading:4}}]", r"no setting 'pading' \(closest: 'padding'\)"),
        ("aug.train=[{RandomHorizontalFlip:{p:50}}]", "p is 50, but it should be less than or equal to 1"),
        ("aug.train=[RandomRotation]", "needs a value for 'degrees'"),
        ("aug.train=[{ColorJitter:{hue:0.7}}]", "hue should lie between"),
        ("aug.train=[nowhere.Op]", "cannot load 'nowhere.Op'"),
        ("aug.train=[{Normalize:{mean:[0.5,0.5,0.5],std:[1,1,1]}}]", "has 3 value.*1 channel"),
        ("aug.train=[{Normalize:{mean:[128],std:[64]}}]", "scale of 0 to 255"),
        ("data.mean=0.5", "go together"),
    ],
)
def test_a_faulty_pipeline_is_refused_in_one_line(override, message):
    with pytest.raises(UserError, match=message) as refusal:
        load(override)
    assert "\n" not in str(refusal.value)


@dataclass(frozen=True)
class UpsideDown:
    p: float

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.mirror(where=draw.uniform() < self.p, vertical=True)


def dim(images, uniform, least):
    return images * (least + (1 - least) * uniform[:, 0, None, None, None])


def shake(images):
    return images + torch.rand_like(images)


def test_users_own_ops():
    pixels = pictures(20, 6, 6)
    originals = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
    images, _, indices = epoch(loader_of(pixels, [{f"{__name__}.UpsideDown": {"p": 1}}], 6))
    assert torch.equal(images, originals[indices].flip(2))
    imagenet = NAMED["imagenet"]
    images, _, indices = epoch(loader_of(pixels, [{f"{__name__}.dim": {"least": 0.5}}], 6, normalisation=imagenet))
    levels = (images - torch.tensor(imagenet.black)[:, None, None]) / torch.tensor(imagenet.scale)[:, None, None]
    factors = levels.sum((1, 2, 3)) / originals[indices].sum((1, 2, 3))
    assert 0.5 < factors.min() < 0.6 < 0.9 < factors.max() < 1
    state = torch.get_rng_state()
    first, second = (epoch(loader_of(pixels, [f"{__name__}.shake"], 6))[0] for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("op", ["MixUp", "CutMix", {"RandomChoice": {"transforms": ["MixUp", "CutMix"]}}])
@pytest.mark.parametrize("views", [1, 2])
def test_labels_are_mixed_exactly_as_much_as_pixels(op, views, device):
    shades = torch.arange(40) * 6.0
    flat = np.broadcast_to(shades.byte().numpy()[:, None, None, None], (40, 9, 12, 3))
    images, labels, indices = epoch(loader_of(flat, [op], (9, 12), batch_size=10, views=views, device=device))
    torch.testing.assert_close(images.mean((1, 2, 3)), labels @ shades, atol=1e-3, rtol=0)
    torch.testing.assert_close(labels.sum(1), torch.ones(len(labels)))
    assert len(labels[range(len(labels)), indices].unique()) > 15
    partners = indices.view(-1, 10).roll(views, 1).flatten()
    assert (partners != indices).all()
    torch.testing.assert_close(
        labels[range(len(labels)), indices] + labels[range(len(labels)), partners], labels.sum(1)
    )


def test_compiled_kernels_agree_with_eager_ones_and_are_compiled_once(device):
    torch.compiler.reset()
    ops = [
        {"RandomCrop": {"padding": 2}},
        {"ColorJitter": {"contrast": 0.4, "hue": 0.2}},
        "TrivialAugmentWide",
        "RandomErasing",
    ]
    pixels, options = pictures(300, 16, 16), {"batch_size": 64, "normalisation": NAMED["imagenet"], "device": device}
    compiled, eager = (loader_of(pixels, ops, 16, compiles=on, **options) for on in (True, False))
    ours, theirs = epoch(compiled)[0], epoch(eager)[0]
    assert compiled.engine.compiles
    assert torch.equal(ours, theirs) if device == "cpu" else ((ours - theirs).abs() > 0.04).float().mean() < 0.002
    with torch.compiler.set_stance("fail_on_recompile"):
        epoch(compiled)
        for count in 1, 2, 3, 16, 37:
            compiled.order = replace(compiled.order, split=compiled.order.split.only(np.arange(count)))
            assert len(epoch(compiled)[0]) == count
    assert compiled.engine.compiles


def test_without_a_compiler_the_same_batches_come(tmp_path, caplog):
    torch.compiler.reset()
    from torch._inductor import config

    pixels, ops = pictures(8, 7, 5), [{"RandomCrop": {"padding": 2}}]
    loader = loader_of(pixels, ops, (7, 5), compiles=True)
    with config.patch({"cpp.cxx": (None, str(tmp_path / "no-compiler")), "force_disable_caches": True}):
        assert torch.equal(epoch(loader)[0], epoch(loader_of(pixels, ops, (7, 5)))[0])
    assert not loader.engine.compiles
    assert "without a compiler" in caplog.text
