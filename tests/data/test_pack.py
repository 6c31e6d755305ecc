import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import epoch, load, load_folder, picture
from PIL import Image

from cropmill import UserError
from cropmill.config import manifest
from cropmill.data.pack import writing as packing


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_a_pack_gives_its_sources_splits_and_batches(cli, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(packing, "BATCHES_A_FILE", 3)
    cli("pack", "data=folder", f"data.root={photos}", "output=p")
    source, packed = load_folder(photos), load_folder(tmp_path / "p", kind="pack")
    assert (tmp_path / "p/train-0001.arrow").exists()
    assert packed.classes == source.classes
    for name in "train_dataloader", "val_dataloader", "test_dataloader":
        ours, theirs = epoch(getattr(packed, name)()), epoch(getattr(source, name)())
        assert torch.equal(ours[1], theirs[1])
        assert torch.equal(ours[2], theirs[2])
        assert (ours[0] - theirs[0]).abs().mean() * 0.229 * 255 < 1
    assert pa.ipc.open_file(tmp_path / "p/test-index.arrow").read_all()["name"][0].as_py() == "blue/00.jpg"


def test_arrays_and_their_settings_come_back_exactly(cli, tmp_path):
    cli("pack", "data=digits", "output=p")
    packed, source = load("data=pack", f"data.root={tmp_path / 'p'}"), load("aug=usual")
    assert torch.equal(epoch(packed.test_dataloader())[0] > 0, epoch(source.test_dataloader())[0] > 0)
    assert np.array_equal(packed.dataset.test.images, source.dataset.test.images[source.dataset.test.rows])
    assert packed.train_pipeline().ops == source.train_pipeline().ops


@pytest.fixture
def mixed(tmp_path):
    for number, (name, options) in enumerate(
        [("a/0.jpg", {"quality": 95}), ("a/1.jpg", {"quality": 60, "progressive": True}), ("b/2.png", {})]
    ):
        (tmp_path / "mixed" / name).parent.mkdir(parents=True, exist_ok=True)
        picture(300, 420, number).save(tmp_path / "mixed" / name, **options)
    return tmp_path / "mixed"


def test_the_default_keeps_sizes_and_lossless_files_and_stays_small(cli, mixed, tmp_path):
    cli("pack", "data=folder", f"data.root={mixed}", "output=p")
    photos = load_folder(tmp_path / "p", "data.val_fraction=0", kind="pack").dataset.train.photos
    assert photos.contents(2) == (mixed / "b/2.png").read_bytes()
    assert [photos.size(index) for index in range(3)] == [(300, 420)] * 3
    assert all(photos.byte_count(n) <= 1.08 * (mixed / f"a/{n}.jpg").stat().st_size for n in range(2))


def test_max_side_and_quality(cli, mixed, tmp_path):
    cli("pack", "data=folder", f"data.root={mixed}", "output=small", "max_side=140")
    cli("pack", "data=folder", f"data.root={mixed}", "output=rough", "max_side=140", "quality=50")
    cli("pack", "data=pack", "data.root=small", "output=again")
    small, rough, again = (
        load_folder(tmp_path / name, "data.val_fraction=0", kind="pack").dataset.train.photos
        for name in ("small", "rough", "again")
    )
    assert small.size(0) == rough.size(2) == again.size(0) == (100, 140)
    assert small.contents(2).startswith(b"\x89PNG")
    assert rough.contents(2).startswith(b"\xff\xd8")
    assert size_of(tmp_path / "rough") < size_of(tmp_path / "small")
    expected = np.asarray(Image.open(mixed / "b/2.png").resize((140, 100), Image.Resampling.BICUBIC))
    assert np.abs(np.array(small.whole(2))[..., None].view(np.uint8)[..., :3].astype(int) - expected).max() <= 2


def test_damage_is_detected_and_named(cli, photos, tmp_path):
    cli("pack", "data=folder", f"data.root={photos}", "output=p")

    def flip(data):
        return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]

    for name in "train-0000.arrow", "test-index.arrow", "pack.json":
        for damage in flip, lambda data: data[:-100], lambda data: b"":
            shutil.copytree(tmp_path / "p", tmp_path / "hurt", dirs_exist_ok=True)
            (tmp_path / "hurt" / name).write_bytes(damage((tmp_path / "p" / name).read_bytes()))
            with pytest.raises(UserError, match=f"{name} is (cut short or )?damaged"):
                load_folder(tmp_path / "hurt", kind="pack")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about: about.update(version=99), "newer cropmill"),
        (lambda about: about["settings"]["recipe"].update(eval=[["os.getcwd"]]), r"would run os\.getcwd"),
        (lambda about: about["settings"].update(flip="${oc.env:HOME}"), "interpolation"),
    ],
)
def test_a_strangers_manifest(change, message, cli, tmp_path):
    cli("pack", "data=digits", "output=p")
    about = manifest.read(tmp_path / "p")
    change(about)
    (tmp_path / "p/pack.json").write_text(json.dumps(about | {"checksum": manifest.checksum(about)}))
    with pytest.raises(UserError, match=message):
        load("data=pack", f"data.root={tmp_path / 'p'}")


def test_a_pack_appears_whole_or_not_at_all_and_overwrites_nothing(cli, photos, tmp_path, monkeypatch):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/mine.txt").write_text("mine")
    assert "already exists" in cli("pack", "output=taken", status=1)
    assert (tmp_path / "taken/mine.txt").exists()

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(packing, "write_json", full_disk)
    assert "No space left" in cli("pack", "output=p", status=1)
    assert not [path for path in tmp_path.iterdir() if path.is_dir() and path.name != "taken"]
