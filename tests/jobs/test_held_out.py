"""A score comes only from images that the model hasn't trained on."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, load_folder, make_photos, picture, result_of, rows_of
from PIL import Image


@pytest.fixture
def trained(quick, tmp_path):
    """A run in r/ on the 30 photos in set/. Gives the names of the 6 that it held out."""
    make_photos(tmp_path / "set", 10)
    words = "data=folder", "data.root=set", "data.val_fraction=0.2"
    quick("train", *words, *TINY, "trainer.max_epochs=2", "hydra.run.dir=r")
    val = load_folder(tmp_path / "set", "data.val_fraction=0.2").dataset.val
    return {short(val.photos.name(row)) for row in val.rows}


def short(path):
    return "/".join(Path(path).parts[-2:])


def evaluated(quick, *words, ckpt="r"):
    shutil.rmtree("e", ignore_errors=True)
    printed = quick("evaluate", f"ckpt={ckpt}", *words, "hydra.run.dir=e")
    names = {}
    for row in rows_of(Path("e/predictions.csv")):
        names.setdefault(row["split"], set()).add(short(row["path"]))
    return result_of(Path("e")), names, printed


def test_the_hold_out_stays_when_the_folder_changes(quick, trained, tmp_path):
    picture(60, 60, 1).save("set/blue/0.jpg")
    (tmp_path / "set/yellow").mkdir()
    picture(60, 60, 2).save("set/yellow/0.jpg")
    shutil.copy("r/checkpoints/best.ckpt", "alone.ckpt")
    for ckpt in "r", "alone.ckpt":
        result, names, printed = evaluated(quick, ckpt=ckpt)
        assert names == {"val": trained}
        assert (result["split"], result["test"], result["trained_on"]) == ("val", None, 0)
        assert result["val"]["loss"] == pytest.approx(result_of(tmp_path / "r")["val"]["loss"], rel=1e-4)
        assert "test" not in printed.replace(str(tmp_path), "")
    result, names, _ = evaluated(quick, "split=train")
    assert (result["train"]["count"], result["trained_on"], names["train"] & trained) == (24, 24, set())
    Path("set", min(trained)).unlink()
    assert "held out 6 image(s)" in evaluated(quick)[2]


def test_a_new_folder_is_scored_whole_and_each_image_is_named_for_what_it_is(quick, trained, tmp_path):
    make_photos(tmp_path / "new", 4, seed=7)
    result, _, printed = evaluated(quick, "data.root=new")
    assert (result["split"], result["test"]["count"], result["trained_on"]) == ("test", 12, 0)
    assert "trained on none of them" in printed
    first, second = sorted({short(path) for path in Path("set").glob("red/*")} - trained)[:2]
    shutil.copy(f"set/{first}", "new/red/same.jpg")
    Image.open(f"set/{second}").reduce(2).save("new/red/smaller.png")
    result, names, printed = evaluated(quick, "data.root=new")
    assert names["train"] == {"red/same.jpg", "red/smaller.png"}
    assert [result[name]["count"] for name in ("all", "train", "test")] == [14, 2, 12]
    assert "trained on 2 of them" in printed


@pytest.mark.parametrize("packing", [None, (), ("max_side=48", "quality=70")])
def test_the_training_folder_is_known_under_another_name_and_as_a_pack(packing, quick, trained):
    shutil.copytree("set", "again")
    if packing is not None:
        quick("pack", "data=folder", "data.root=again", "output=p", *packing)
    words = ("data=folder", "data.root=./again/") if packing is None else ("data=pack", "data.root=p")
    quick("export", "ckpt=r", "format=safetensors")
    for ckpt in "r", "model.safetensors":
        result, names, _ = evaluated(quick, *words, ckpt=ckpt)
        assert (names["val"], len(names["train"]), result["test"]) == (trained, 24, None)


def test_a_donors_training_images_are_never_held_out_even_by_its_grandchild(quick, trained, tmp_path):
    make_photos(tmp_path / "more", 5, seed=3)
    for path in Path("more").glob("*/*"):
        path.rename(f"set/{path.parent.name}/0 new {path.name}")
    allowed = trained | {short(path) for path in Path("set").glob("*/0 new*")}
    for donor, child, seed in ("r", "child", 1), ("child", "grandchild", 2):
        words = "data=folder", "data.root=set", "data.val_fraction=0.2", f"data.split_seed={seed}", *TINY[2:]
        quick("train", *words, f"model.init_from={donor}", "trainer.max_steps=2", f"hydra.run.dir={child}")
        held = evaluated(quick, ckpt=child)[1]["val"]
        assert len(held) == 9
        assert held <= allowed
        allowed = held


def test_a_donor_on_a_standard_dataset(quick):
    words = "logger=csv", "trainer.max_steps=1", "trainer.accelerator=cpu"
    quick("train", *words, "hydra.run.dir=r")
    quick("train", *words, "model.init_from=r", "data.split_seed=5", "hydra.run.dir=child")
    assert evaluated(quick, "split=val")[1] == evaluated(quick, "split=val", ckpt="child")[1]
    assert "no effect" in quick("evaluate", "ckpt=r", "data.root=photos", status=1)


def test_resuming_refuses_other_pixels_under_the_same_name_size_and_time(quick, tmp_path):
    for number in range(8):
        (tmp_path / f"set/{number % 2}").mkdir(parents=True, exist_ok=True)
        picture(20, 20, number).save(f"set/{number % 2}/{number}.bmp")
    quick("train", "data=folder", "data.root=set", *TINY, "trainer.max_steps=1", "hydra.run.dir=r")
    path = Path("set/1/3.bmp")
    before, data = path.stat(), bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "aren't those that this run began with" in quick("train", "resume=r", "trainer.max_steps=2", status=1)


def test_copies_of_scored_images_leave_the_training_split(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "set")
    Image.open(root / "test/red/01.jpg").save(root / "train/red/leak.webp", quality=80)
    dataset = load_folder(root, "data.val_fraction=0").dataset
    assert (len(dataset.train), len(dataset.test)) == (30, 9)
    assert "left 1 image(s) out of train" in dataset.notes[-1]
    assert len(load_folder(root, "data.val_fraction=0", "data.recipe.standard=true").dataset.train) == 31
    shutil.copytree(root / "train", root / "val")  # then there is nothing else to train on, so val gives way
    dataset = load_folder(root).dataset
    assert (len(dataset.train), len(dataset.val)) == (27, 3)
    assert not np.intersect1d(dataset.train.rows, dataset.val.rows).size
