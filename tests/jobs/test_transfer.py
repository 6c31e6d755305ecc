"""Runs that cache their frozen stages, start from a probe, or choose a tier."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import make_photos, result_of, rows_of, run, weights_of

import cropmill
from cropmill.data.loading.features import Features
from cropmill.runs.folder import RunFolder
from cropmill.training.callbacks.checkpointing import Checkpointing

ON_CPU = "logger=csv", "trainer.precision=32", "trainer.accelerator=cpu", "data.batch_size=4"
VIT = "model=vit_mini", "model.depth=4", "+model.embed_dim=24", "+model.patch_size=8", "model.small_stem=false"


@pytest.fixture(scope="module")
def donor(photos, tmp_path_factory):
    """A tiny ViT that stands in for pretrained weights."""
    folder = tmp_path_factory.mktemp("donor") / "run"
    make_photos(folder.with_name("photos"), 8, seed=7)
    words = "data=folder", f"data.root={folder.with_name('photos')}", "data.image_size=32", "trainer.max_epochs=2"
    cropmill.train(*words, *VIT, *ON_CPU, f"hydra.run.dir={folder}")
    return folder


@pytest.fixture
def words(donor, photos, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return (
        "train",
        f"data.root={photos}",
        f"model.init_from={donor}",
        "data.image_size=32",
        "data.val_fraction=0.3",
        *ON_CPU,
    )


@pytest.fixture
def stored(monkeypatch):
    """The number of images in each chunk that is computed."""
    counts, put = [], Features.put
    monkeypatch.setattr("cropmill.data.loading.features.CHUNK", 8)
    monkeypatch.setattr(
        Features, "put", lambda own, chunk, values: (counts.append(len(values)), put(own, chunk, values))
    )
    return counts


FROZEN = "data=folder", "model.freeze=true", "model.tail=2", "trainer.max_epochs=2"


@pytest.mark.parametrize("more", ["", "optim.ema=0.9", "data.cache=ram"])
def test_training_on_the_cache_is_training_on_the_images(more, quick, words, donor, stored):
    quick(*words, *FROZEN, "aug=squash", *more.split(), "data.cache=none", "hydra.run.dir=plain")
    assert not stored
    quick(
        *words,
        *FROZEN,
        "data.crop_mode=squash",
        "data.crop_fraction=1",
        "model.cached_views=1",
        *more.split(),
        "hydra.run.dir=cached",
    )
    assert sum(stored) == 30
    assert any(Path("cache").glob("cropmill/data/*/0")) == ("ram" not in more)
    plain, cached, before = weights_of(Path("plain")), weights_of(Path("cached")), weights_of(donor, "best")
    for name in filter(lambda name: "qkv.bias" not in name, plain):  # Adam magnifies the noise in the keys' bias
        torch.testing.assert_close(cached[name], plain[name], atol=2e-5, rtol=1e-3)
    changed = {
        name.split(".")[2] for name in before if "blocks" in name and not torch.equal(before[name], cached[name])
    }
    assert changed == {"2", "3"}
    assert result_of(Path("cached"))["val"]["loss"] == pytest.approx(result_of(Path("plain"))["val"]["loss"], abs=1e-3)


def test_jobs_share_the_cache_until_an_image_or_a_weight_changes(quick, words, photos, stored):
    shutil.copytree(photos, "mine")
    own = [word for word in words if not word.startswith(("data.root", "data.val"))]
    own += [*FROZEN, "data.root=mine", "data.folds=3", "model.cached_views=1"]
    quick(*own, "-m", "data.fold=0,1", "optim.lr=0.01,0.001", "hydra.sweep.dir=sweep")
    assert sum(stored) == 30
    next(Path("cache").glob("cropmill/data/*/1")).write_bytes(b"cut short")
    quick(*own, "hydra.run.dir=damaged")
    assert sum(stored) == 38
    shutil.copyfile("mine/test/red/00.jpg", "mine/train/red/09.jpg")
    Path("mine/test/red/00.jpg").unlink()
    quick(*own, "hydra.run.dir=edited")
    assert sum(stored) == 68
    quick(
        *[word for word in own if "init_from" not in word], "model.init_from=edited", "model.tail=1", "hydra.run.dir=on"
    )
    quick(*own, "model.tail=1", "hydra.run.dir=first")
    assert sum(stored) == 128


@pytest.mark.parametrize("more", ["", "data.val_fraction=0", "data.multi_label=true"])
def test_a_probe_is_a_whole_run(more, quick, words, photos, donor):
    if "multi" in more:
        shutil.copytree(photos, "mine")
        Path("mine/train/red").rename("mine/train/red|blue")
        more += " data.root=mine"
    quick(*words, "experiment=probe", *more.split(), "hydra.run.dir=r")
    result, headline = result_of(Path("r")), "map" if "multi" in more else "top1"
    assert (result["steps"], result["status"]) == (0, "finished")
    assert result["test"][headline] > 0.75
    before, after = weights_of(donor, "best"), weights_of(Path("r"), "best")
    assert {name for name in before if not torch.equal(before[name], after[name])} == {
        "network.head.weight",
        "network.head.bias",
    }
    if result["val"]:
        quick("evaluate", "ckpt=r", "split=val", "hydra.run.dir=e")
        assert result_of(Path("e"))["val"]["loss"] == pytest.approx(result["val"]["loss"], abs=1e-4)
    Path("r/suspects.csv").write_text("path;notes\na;checked\n")
    assert "has finished" in quick("train", "resume=r")
    quick("train", "resume=r", "trainer.max_epochs=1")
    assert result_of(Path("r"))["steps"] > 0


def test_the_report_shows_a_wrong_label_and_the_test_is_left_out(quick, words, photos):
    shutil.copytree(photos, "mine")
    Path("mine/train/red/03.jpg").rename("mine/train/blue/=<b>moved.jpg")
    quick(*words, "experiment=probe", "data.root=mine", "hydra.run.dir=r")
    rows, page = rows_of(Path("r/suspects.csv")), Path("r/report.html").read_text()
    assert (Path(rows[0]["path"]).name, rows[0]["label"], rows[0]["suggested"]) == ("=<b>moved.jpg", "blue", "red")
    assert len(rows) == 30
    assert {row["split"] for row in rows} == {"train", "val"}
    assert "labelled blue, looks like red\n=&lt;b&gt;moved.jpg" in page
    assert "<h2>Outliers</h2>" in page
    assert "<h2>Curves</h2>" not in page


def test_the_probe_is_kept_if_training_spoils_it(quick, words):
    printed = quick(*words, *FROZEN, "model.probe=true", "optim.lr=3", "checkpoint.monitor=val/loss", "hydra.run.dir=r")
    assert "the probe is kept" in printed
    assert result_of(Path("r"))["val"]["step"] == 0
    assert result_of(Path("r"))["test"]["top1"] > 0.75


@pytest.mark.parametrize("step", [0, 7])
def test_a_resumed_run_ends_the_same_without_its_cache(step, quick, words, monkeypatch):
    own = *words, *FROZEN, "model.probe=true", "model.cached_views=2", "model.token_drop=0.5"
    quick(*own, "hydra.run.dir=whole")
    save = Checkpointing.save

    def dying(callback, trainer):
        save(callback, trainer)
        if callback.run.state.step == step:
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Checkpointing, "save", dying)
        quick(*own, "checkpoint.every_n_steps=7", "hydra.run.dir=r")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("another").absolute()))
    assert f"Resuming at step {step}." in quick("train", "resume=r")
    torch.testing.assert_close(weights_of(Path("r")), weights_of(Path("whole")), atol=0, rtol=0)
    assert result_of(Path("r"))["val"] == result_of(Path("whole"))["val"]
    assert "Outliers" in Path("r/report.html").read_text()


def test_two_ranks_train_as_one_does(quick, words):
    own = *words, *FROZEN, "model.probe=true", "model.cached_views=1", "optim=sgd"
    quick(*own, "hydra.run.dir=one")
    run(*own, "trainer.devices=2", "hydra.run.dir=two", cwd=Path.cwd())
    torch.testing.assert_close(weights_of(Path("two")), weights_of(Path("one")), atol=1e-4, rtol=1e-3)
    assert len(list(Path("cache").glob("cropmill/data/*/0"))) == 2  # the tokens and the head's features


TIERS = (
    "tiers=[{accelerator:cuda,values:{model.tail:4}},{most_images:5,values:{model.tail:4}},"
    "{most_side:40,values:{model.tail:4}},"
    "{if_familiar:true,values:{model.tail:1,model.cached_views:1,trainer.max_epochs:1}},"
    "{most_side:130,values:{model.tail:3,trainer.max_epochs:2}}]"
)


@pytest.mark.parametrize(
    ("shares", "more", "expected"),
    [
        ((0.5, 0.1), "", (1, 1, 1)),
        ((0.1, 0.1), "", (3, None, 2)),  # the later stages add nothing
        ((0.9, 0.6), "", (3, None, 2)),  # the probe is poor
        ((0.9, 0.6), "trainer.max_epochs=3", (3, None, 3)),
        ((), "model.tail=2", (2, 1, 1)),
        ((0.5, 0.1), "aug=randaugment", (1, None, 1)),  # which needs the images
    ],
)
def test_validation_chooses_a_tier_that_fills_only_what_is_left_open(shares, more, expected, quick, words, monkeypatch):
    found = iter(shares)
    monkeypatch.setattr("cropmill.jobs.transfer.share_unexplained", lambda *_: next(found))
    quick(*words, "data=folder", "model.freeze=true", TIERS, *more.split(), "hydra.run.dir=r")
    config = RunFolder(Path("r")).config()
    assert (config["model"]["tail"], config["model"]["cached_views"], config["trainer"]["max_epochs"]) == expected
    assert result_of(Path("r"))["steps"] == 5 * expected[2]
    if shares == (0.1, 0.1):  # as a second rank would, it starts from the settled config
        shutil.rmtree("r/checkpoints")
        Path("r/result.json").unlink()
        quick("train", "resume=r")
        assert RunFolder(Path("r")).config()["model"] == config["model"]
        found = iter((0.5, 0.1))
        quick("train", "from=r", "hydra.run.dir=anew")
        assert RunFolder(Path("anew")).config()["model"]["tail"] == 1


def test_finetune_needs_only_a_folder_and_its_sweep_grows(quick, words):
    own = *words, "experiment=finetune", "trainer.limit_train_batches=1", "-m", "hydra.sweep.dir=s"
    quick(*own, "seed=0")
    quick(*own, "seed=0,1")
    assert sorted(path.parent.name for path in Path("s").glob("*/suspects.csv")) == ["0", "1"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("data=folder model.tail=2", "it needs model.freeze=true"),
        ("data=folder trainer.max_epochs=0", "nothing would be trained"),
        ("experiment=probe optim.lr=0.1", "no step is taken"),
        ("experiment=probe aug.mixup=0.2", "no step is taken"),
        ("experiment=finetune model.cached_views=1 aug.mixup=0.2", "work on batches of images"),
        ("experiment=finetune model.cached_views=1 aug=randaugment", "leaves aug nothing to do"),
        ("experiment=finetune model.cached_views=0 model.token_drop=0.2", "it needs model.cached_views"),
        ("experiment=finetune aug.mixup=0.2 model.token_drop=0.2", "caches no tokens"),
        ("data=folder tiers=[{values:{model.tails:1}}]", "isn't a setting"),
        ("data=folder tiers=[{values:{loss._target_:os.system}}]", "tiers"),
    ],
)
def test_what_cant_take_effect_is_refused(more, message, quick, words):
    assert message in quick(*words, *more.split(), "hydra.run.dir=r", status=1)
