"""Each standard dataset's reader, on small files in the official format, against torchvision's where it has one."""

import bz2
import gzip
import io
import json
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
import scipy.io
import torch
from helpers import epoch, load, picture
from PIL import Image
from timm.data import ImageNetInfo
from torchvision import datasets

from cropmill import UserError
from cropmill.data.sources.wordnet import devkit_order, sorted_ids

RNG = np.random.default_rng(0)
IDS = ["n01440764", "n02119789", "n15075141"]  # the devkit's 449, 1 and 889


def noise(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def opened(name, root, *overrides):
    return load(f"data={name}", f"data.root={root}", "data.val_fraction=0", *overrides)


def assert_same(data, split, reference):
    """Through the whole loader, with neither resizing nor normalising."""
    loader = getattr(data, f"{split}_dataloader")()
    images, labels, indices = epoch(loader)
    assert len(indices) == len(reference)
    for image, label, index in zip(images, labels, indices, strict=True):
        expected, own_label = reference[int(index)]
        assert np.array_equal((image * 255).round().permute(1, 2, 0).squeeze(), np.asarray(expected))
        assert label == own_label


PLAIN = "aug=none", "data.normalize=none"


@pytest.mark.parametrize(("name", "reference"), [("mnist", datasets.MNIST), ("fashion_mnist", datasets.FashionMNIST)])
def test_idx_plain_or_gzipped(name, reference, tmp_path):
    raw = tmp_path / reference.__name__ / "raw"
    raw.mkdir(parents=True)
    for prefix, count in ("train", 20), ("t10k", 7):
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, count, 28, 28) + noise(count, 784).tobytes()
        )
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 2049, count) + (noise(count) % 10).tobytes()
        )
    train, test = reference(tmp_path), reference(tmp_path, train=False)
    assert_same(opened(name, tmp_path, *PLAIN), "train", train)
    for file in list(raw.iterdir()):
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    data = opened(name, tmp_path, *PLAIN)
    assert_same(data, "test", test)
    assert name == "mnist" or data.classes == reference.classes

    for contents, message in (
        (struct.pack(">4I", 2051, 9, 28, 28), "promises 7,056"),
        (struct.pack(">4I", 2051, 2**31, 28, 28), "would unpack"),
    ):
        (raw / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(contents))
        with pytest.raises(UserError, match=f"train-images.*{message}"):
            opened(name, tmp_path)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(("name", "reference"), [("cifar10", datasets.CIFAR10), ("cifar100", datasets.CIFAR100)])
def test_cifar(name, reference, protocol, tmp_path, monkeypatch):
    folder = tmp_path / reference.base_folder
    folder.mkdir()
    key = "labels" if name == "cifar10" else "fine_labels"
    for file, _ in reference.train_list + reference.test_list:
        (folder / file).write_bytes(pickle.dumps({"data": noise(6, 3072), key: (noise(6) % 3).tolist()}, protocol))
    (folder / reference.meta["filename"]).write_bytes(pickle.dumps({reference.meta["key"]: ["c", "a", "b"]}))
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    data = opened(name, tmp_path, *PLAIN)
    assert data.classes == ["c", "a", "b"]
    assert_same(data, "train", reference(tmp_path))
    assert_same(data, "test", reference(tmp_path, train=False))


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "cifar-100-python").mkdir()
    (tmp_path / "cifar-100-python/train").write_bytes(pickle.dumps({"data": Trap()}))
    with pytest.raises(UserError, match=r"would run \w+\.mkdir"):
        opened("cifar100", tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_svhn(tmp_path, monkeypatch):
    for part in "train", "test", "extra":
        scipy.io.savemat(
            tmp_path / f"{part}_32x32.mat", {"X": noise(32, 32, 3, 10), "y": np.arange(1, 11, dtype=np.uint8)[:, None]}
        )
    monkeypatch.setattr("torchvision.datasets.svhn.check_integrity", lambda *_: True)
    assert_same(opened("svhn", tmp_path, *PLAIN), "test", datasets.SVHN(tmp_path, "test"))
    assert_same(
        opened("svhn", tmp_path, *PLAIN, "data.extra=true"),
        "train",
        datasets.SVHN(tmp_path) + datasets.SVHN(tmp_path, "extra"),
    )


def test_usps(tmp_path):
    for name in "usps.bz2", "usps.t.bz2":
        lines = (
            f"{n} " + " ".join(f"{i}:{v:.6f}" for i, v in enumerate(RNG.uniform(-1, 1, 256), 1)) + " \n"
            for n in range(1, 11)
        )
        (tmp_path / name).write_bytes(bz2.compress("".join(lines).encode()))
    assert_same(opened("usps", tmp_path, *PLAIN), "test", datasets.USPS(tmp_path, train=False))


def test_food101_and_the_same_through_torchvision(tmp_path):
    (tmp_path / "food-101/meta").mkdir(parents=True)
    for split, numbers in ("train", (1, 2, 3)), ("test", (4, 5)):
        listing = {name: [f"{name}/{n}" for n in numbers] for name in ("apple_pie", "waffles")}
        (tmp_path / f"food-101/meta/{split}.json").write_text(json.dumps(listing))
        for path in (tmp_path / f"food-101/images/{own}.jpg" for names in listing.values() for own in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(noise(24, 24, 3)).save(path)
    for choice in ("food101",), ("torchvision", "data.name=Food101"):
        data = opened(choice[0], tmp_path, *choice[1:], *PLAIN, "data.image_size=24", "data.crop_fraction=1")
        assert_same(data, "test", datasets.Food101(tmp_path, "test"))
        assert data.classes == ["apple_pie", "waffles"]


def test_torchvision_by_name(tmp_path):
    data = opened("torchvision", tmp_path, "data.name=FakeData", "+data.options={size:9,image_size:[3,12,12]}", *PLAIN)
    assert_same(data, "train", datasets.FakeData(9, (3, 12, 12)))
    with pytest.raises(UserError, match="closest: 'STL10'"):
        opened("torchvision", tmp_path, "data.name=stl")
    with pytest.raises(UserError, match=r"data\.download=true"):
        opened("torchvision", tmp_path, "data.name=Flowers102")


def test_the_wordnet_ids():
    assert list(sorted_ids()) == ImageNetInfo().label_names()
    assert [devkit_order()[label - 1] for label in (1, 2, 449, 490, 1000)] == [
        "n02119789",
        "n02100735",
        "n01440764",
        "n01751748",
        "n03255030",
    ]


def jpeg(seed):
    file = io.BytesIO()
    picture(20, 30, seed).save(file, "JPEG")
    return file.getvalue()


def tar_of(files, mode="w"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as tar:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    return data.getvalue()


def lay_out(root, files):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents)


def imagenet_layouts():
    train = {f"{own}/{own}_{n}.JPEG": jpeg(10 * place + n) for place, own in enumerate(IDS) for n in range(2)}
    val = {f"ILSVRC2012_val_{n + 1:08}.JPEG": jpeg(50 + n) for n in range(3)}
    sorted_val = {f"{own}/{name}": contents for own, (name, contents) in zip(IDS, val.items(), strict=True)}
    meta = io.BytesIO()
    scipy.io.savemat(
        meta,
        {
            "synsets": np.array(
                [(n + 1, own) for n, own in enumerate(IDS[::-1])], [("ILSVRC2012_ID", "O"), ("WNID", "O")]
            )
        },
    )
    devkit = {
        "ILSVRC2012_devkit_t12/data/meta.mat": meta.getvalue(),
        "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": b"3\n2\n1\n",
    }
    later = "".join(f"{devkit_order().index(own) + 1}\n" for own in IDS).encode()
    solution = "ImageId,PredictionString\n" + "".join(
        f"ILSVRC2012_val_{n + 1:08},{IDS[n]} 1 2 3 4 \n" for n in (2, 0, 1)
    )

    def under(folder, files):
        return {f"{folder}/{name}": contents for name, contents in files.items()}

    inner = {
        f"{own}.tar": tar_of({name[10:]: data for name, data in train.items() if own in name}) for own in IDS[::-1]
    }
    kaggle = under("ILSVRC/Data/CLS-LOC", under("train", train) | under("val", val))
    return {
        "usual": under("imagenet", under("train", train) | under("val", sorted_val)),
        "root itself": under("ILSVRC2012_img_train", train) | under("ILSVRC2012_img_val", sorted_val),
        "kaggle": kaggle | {"LOC_val_solution.csv": solution.encode()},
        "later devkit": kaggle | {"ILSVRC/devkit/data/ILSVRC2015_clsloc_validation_ground_truth.txt": later},
        "flat with devkit": under("train", train) | under("val", val) | devkit,
        "archives": {
            "ILSVRC2012_img_train.tar": tar_of(inner),
            "ILSVRC2012_img_val.tar": tar_of(val),
            "ILSVRC2012_devkit_t12.tar.gz": tar_of(devkit, "w:gz"),
        },
    }


@pytest.mark.parametrize("layout", imagenet_layouts())
def test_every_imagenet_layout_gives_the_same(layout, tmp_path):
    lay_out(tmp_path, imagenet_layouts()[layout])
    dataset = load("data=imagenet", f"data.root={tmp_path}", "data.val_fraction=0").dataset
    assert len(dataset.classes) == 1000
    assert dataset.train.labels.tolist() == [0, 0, 278, 278, 999, 999]
    assert dataset.test.labels.tolist() == [0, 278, 999]
    assert [dataset.train.photos.contents(n) for n in range(6)] == [jpeg(seed) for seed in (0, 1, 10, 11, 20, 21)]
    assert [dataset.test.photos.contents(n) for n in range(3)] == [jpeg(seed) for seed in (50, 51, 52)]


def test_imagenets_archives_can_be_packed_and_a_cut_one_is_refused(cli, tmp_path):
    lay_out(tmp_path / "in", imagenet_layouts()["archives"])
    assert "6 train, 3 test" in cli("pack", "data=imagenet", "data.root=in", "output=p")
    assert opened("pack", tmp_path / "p").dataset.test.labels.tolist() == [0, 278, 999]
    archive = tmp_path / "in/ILSVRC2012_img_train.tar"
    archive.write_bytes(archive.read_bytes()[: 512 + 10240])  # exactly after the first class
    with pytest.raises(UserError, match="cut short"):
        opened("imagenet", tmp_path / "in")
    with pytest.raises(UserError, match=r"ImageNet isn't in.*Put train/ and val/"):
        opened("imagenet", tmp_path / "nowhere")


@pytest.mark.parametrize("as_npz", [False, True])
def test_imagenet32_labels_are_remapped(as_npz, tmp_path):
    rows = noise(2, 3072)
    for stem in *(f"train_data_batch_{n}" for n in range(1, 11)), "val_data":
        if as_npz:
            folder = tmp_path / f"Imagenet32_{stem.partition('_')[0]}_npz"
            folder.mkdir(exist_ok=True)
            np.savez(folder / stem, data=rows, labels=[1, 449])
        else:
            (tmp_path / stem).write_bytes(pickle.dumps({"data": rows, "labels": [1, 449]}))
    data = opened("imagenet32", tmp_path, *PLAIN)
    assert_same(data, "test", list(zip(rows.reshape(2, 3, 32, 32).transpose(0, 2, 3, 1), [278, 0], strict=True)))
    assert len(data.dataset.train) == 20


def test_the_test_only_sets(tmp_path):
    images = noise(3, 32, 32, 3)
    np.save(tmp_path / "cifar10.1_v4_data.npy", images)
    np.save(tmp_path / "cifar10.1_v4_labels.npy", np.int32([9, 0, 3]))
    data = opened("cifar10_1", tmp_path, "data.version=v4", *PLAIN)
    assert_same(data, "test", list(zip(images, [9, 0, 3], strict=True)))
    with pytest.raises(UserError, match="no training images"):
        data.train_dataloader()

    lay_out(tmp_path, {f"imagenetv2-top-images-format-val/{n}/a.jpeg": jpeg(n) for n in (2, 10, 100)})
    test = opened("imagenet_v2", tmp_path, "data.variant=topimages").dataset.test
    assert {test.photos.contents(n): label for n, label in enumerate(test.labels)} == {jpeg(n): n for n in (2, 10, 100)}

    for letter, own in ("a", "n01498041"), ("r", "n01443537"):
        lay_out(tmp_path, {f"imagenet-{letter}/{own}/a.jpg": jpeg(0), f"imagenet-{letter}/README.txt": b"text"})
        data = opened(f"imagenet_{letter}", tmp_path)
        assert len(data.classes) == 200
        assert data.classes[epoch(data.test_dataloader())[1]] == own


def test_digits_have_a_fixed_test_split_apart_from_the_rest():
    first, second = load().dataset, load("seed=1", "data.split_seed=1").dataset
    assert sorted(np.concatenate([split.rows for split in first.splits.values()])) == list(range(1797))
    assert np.array_equal(first.test.rows, second.test.rows)
    assert not np.array_equal(first.val.rows, second.val.rows)
    assert np.array_equal(first.val.rows, load("seed=1").dataset.val.rows)


def test_subsets_and_channels():
    assert len(load("data.stride=4").dataset.train) == 324
    assert load("data.fraction=0.1").dataset.train.class_counts.tolist() == pytest.approx([13] * 10, abs=1)
    data = load("data.classes=[7,3]", "data.channels=3", "data.eval_batch_size=5")
    assert data.classes == ["3", "7"]
    batch = next(iter(data.test_dataloader()))
    assert batch.images.shape == (5, 3, 8, 8)
    assert torch.equal(batch.images[:, 0], batch.images[:, 2])
    assert set(epoch(data.train_dataloader())[1].tolist()) == {0, 1}
    with pytest.raises(UserError, match="has '11'"):
        load("data.classes=[11]")
