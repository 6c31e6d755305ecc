import gc
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import epoch, load, load_folder, loader_of, pictures

from cropmill import UserError
from cropmill.data import Files, Split
from cropmill.data.loading.loader import Loader
from cropmill.data.loading.order import Order


def sharded(loader, rank, ranks, **options):
    return Loader(replace(loader.order, rank=rank, ranks=ranks), loader.pipeline, **options)


@pytest.fixture(params=["arrays", "photos"])
def open_data(request, photos):
    if request.param == "photos":
        return lambda *overrides: load_folder(photos, "data.batch_size=12", *overrides)
    return lambda *overrides: load("data=fake", "data.count=50", "data.image_size=16", "data.batch_size=12", *overrides)


@pytest.mark.parametrize("preset", ["pad_crop", "rotate_jitter", "trivialaugment", "scale_jitter", "noise"])
def test_batches_depend_on_neither_threads_nor_devices(open_data, preset):
    loader = open_data(f"aug={preset}", "aug.views=2").train_dataloader()
    expected = list(sharded(loader, 0, 1, threads=1))
    for ranks, threads in (1, 5), (2, 2), (3, 1), (6, 1):
        shares = zip(*(list(sharded(loader, rank, ranks, threads=threads)) for rank in range(ranks)), strict=True)
        for whole, parts in zip(expected, shares, strict=True):
            for field, pieces in zip(whole, zip(*parts, strict=True), strict=True):
                assert torch.equal(field, torch.cat(pieces))


def test_each_full_pass_is_a_new_epoch_and_the_seed_decides_it(open_data):
    data = open_data("aug=resized_crop")
    next(iter(data.train_dataloader()))
    first, second = epoch(data.train_dataloader()), epoch(data.train_dataloader())
    assert not torch.equal(first[2], second[2])
    assert len(first[2].unique()) == len(first[2])
    assert torch.equal(first[0], epoch(open_data("aug=resized_crop").train_dataloader())[0])
    assert not torch.equal(first[2], epoch(open_data("aug=resized_crop", "seed=1").train_dataloader())[2])


def test_a_loader_resumes_from_two_integers(open_data):
    loader = open_data("aug=jitter", "aug.mixup=1", "data.batch_size=4").train_dataloader()
    expected = [list(loader) for _ in range(2)][1][3:]
    loader.epoch, loader.first_batch = 1, 3
    for ours, theirs in zip(loader, expected, strict=True):
        assert all(map(torch.equal, ours, theirs))


@pytest.mark.parametrize(("count", "ranks", "batch_size"), [(9, 1, 4), (9, 2, 4), (9, 4, 5), (3, 8, 2)])
def test_evaluation_gives_each_image_once_and_each_rank_as_many_batches(count, ranks, batch_size, photos):
    for images in pictures(count, 8, 8), Files(photos, sorted(photos.glob("test/*/*"))[:count]):
        loader = loader_of(images, [], 8, train=False, batch_size=batch_size)
        shares = [list(sharded(loader, rank, ranks)) for rank in range(ranks)]
        assert {len(share) for share in shares} == {len(loader)}
        assert sorted(i for share in shares for batch in share for i in batch.indices.tolist()) == list(range(count))
        assert all(batch.images.shape == (len(batch.labels), 3, 8, 8) for share in shares for batch in share)


def test_training_drops_a_partial_batch_unless_it_is_the_only_one():
    assert [len(batch.labels) for batch in loader_of(pictures(10, 4, 4), [], 4, batch_size=4)] == [4, 4]
    assert [len(batch.labels) for batch in loader_of(pictures(3, 4, 4), [], 4, batch_size=4)] == [3]


def test_a_batch_size_that_the_devices_dont_divide_is_refused():
    with pytest.raises(UserError, match=r"Try data\.batch_size=129"):
        sharded(loader_of(pictures(4, 4, 4), [], 4, batch_size=128), 0, 3)


def test_the_caller_owns_its_tensors(open_data):
    loader = open_data("aug=none").test_dataloader()
    kept = [batch.images[0, 0] for batch in loader]  # views, whose batches are gone
    copies = [view.clone() for view in kept]
    expected = epoch(loader)
    for _ in range(3):
        for batch in loader:
            for tensor in batch:
                tensor.zero_()
    assert all(map(torch.equal, kept, copies))
    assert all(map(torch.equal, epoch(loader), expected))


def test_photos_reach_the_device_unchanged(photos, device):
    files, ops = Files(photos, sorted(photos.glob("train/*/*"))), ["RandomResizedCrop", "RandomHorizontalFlip"]
    loader = loader_of(files, ops, 32, batch_size=4, device=device, threads=4)
    assert next(iter(loader)).images.device.type == device
    assert torch.equal(epoch(loader)[0], epoch(loader_of(files, ops, 32, batch_size=4))[0])


def test_views_differ_and_share_one_decode(photos):
    files, reads = Files(photos, sorted(photos.glob("train/*/*"))), []
    read = files.read
    files.read = lambda index, *args: reads.append(index) or read(index, *args)
    images, _, indices = epoch(loader_of(files, ["RandomResizedCrop"], 32, batch_size=6, views=3))
    assert indices.bincount().tolist() == [3] * 30
    assert sorted(reads) == list(range(30))
    assert len(images.flatten(1).unique(dim=0)) == 90


@pytest.mark.parametrize("size", [6, 32])  # the smaller has the JPEGs decoded at a reduced scale
def test_the_cache_changes_no_pixel_and_reads_no_file_twice(size, photos, tmp_path):
    import shutil

    shutil.copytree(photos, tmp_path / "copy")
    pictures_of = [f"data.image_size={size}", "aug=center_crop", "data.batch_size=3"]
    cached, plain = load_folder(tmp_path / "copy", *pictures_of), load_folder(photos, *pictures_of, "data.cache=none")
    assert cached.caching.splits == {"train", "val", "test"}
    for number in range(2):
        for name in "train_dataloader", "val_dataloader", "test_dataloader":
            assert torch.equal(epoch(getattr(cached, name)())[0], epoch(getattr(plain, name)())[0])
        if number == 0:
            shutil.rmtree(tmp_path / "copy")


def test_what_doesnt_fit_in_memory_isnt_cached(photos, monkeypatch):
    monkeypatch.setattr("cropmill.training.caching.free_memory", lambda: 50_000)
    assert load_folder(photos).caching.splits == {"val"}
    with pytest.raises(UserError, match=r"data\.cache=ram needs"):
        load_folder(photos, "data.cache=ram").train_dataloader()


def test_an_abandoned_pass_leaves_no_threads(photos):
    next(iter(load_folder(photos, "data.threads=4").train_dataloader()))
    gc.collect()
    time.sleep(0.3)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("cropmill")]


def test_balanced_sampling_draws_each_class_equally():
    split = Split(pictures(100, 2, 2), [0] * 90 + [1] * 8 + [3] * 2, list("abcd"))
    epochs = [Order(split, 10, train=True, balance=True).rows(number) for number in range(3)]
    assert np.bincount(split.labels[np.concatenate(epochs)]).tolist() == [100, 100, 0, 100]
    assert len(set(epochs[0][split.labels[epochs[0]] == 0])) >= 33


def test_progressive_resizing_grows_to_the_full_size():
    loader = load(
        "data=fake", "data.count=8", "data.start_size=16", "trainer.max_epochs=6", "data.grow=[0,0.66]"
    ).train_dataloader()
    assert [epoch(loader)[0].shape[2] for _ in range(6)] == [16, 20, 24, 28, 32, 32]


def test_progressive_resizing_never_starts_above_the_full_size():
    assert epoch(load("data=fake", "data.count=8", "data.start_size=64").train_dataloader())[0].shape[2] == 32


@pytest.mark.parametrize("preset", ["resized_crop", "jitter_strong"])
def test_a_callers_autocast_changes_no_pixel_and_stays_on(preset, device):
    plain, loader = (
        load("data=fake", "data.count=256", f"aug={preset}", device=device).train_dataloader() for _ in range(2)
    )
    expected = list(plain)
    with torch.autocast(device):
        for batch, own in zip(loader, expected, strict=True):
            assert torch.equal(batch.images, own.images)
            assert torch.is_autocast_enabled(device)


def test_half_precision_on_request():
    assert epoch(load("aug.dtype=float16").train_dataloader())[0].dtype == torch.float16


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_an_images_views_share_a_rank_and_a_mixed_target(open_data, ranks):
    loader = open_data("aug=pad_crop", "aug.views=2", "aug.mixup=1", "aug.cutmix=1").train_dataloader()
    batches = [batch for rank in range(ranks) for batch in sharded(loader, rank, ranks)]
    assert any((batch.labels.amax(1) < 1).any() for batch in batches)
    for batch in batches:
        assert torch.equal(*batch.by_view(batch.indices))
        assert torch.equal(*batch.by_view(batch.labels))
        assert not torch.equal(*batch.by_view(batch.images))
