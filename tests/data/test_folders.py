"""Users' own folders and tables, as they really are."""

import shutil
import unicodedata

import numpy as np
import pytest
import torch
from helpers import as_tensor, epoch, load_folder, make_photos, picture
from torchvision.datasets import ImageFolder

from cropmill import UserError
from cropmill.data import Split
from cropmill.data.splitting.holdout import hold_out


@pytest.fixture
def root(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "my photos")


def everything(data):
    return [field for name in ("train", "val", "test") for field in epoch(getattr(data, f"{name}_dataloader")())]


def test_a_clean_folder_lists_as_torchvision_lists_it(photos):
    split, reference = load_folder(photos, "data.val_fraction=0").dataset.train, ImageFolder(photos / "train")
    assert [(split.photos.name(row), label) for row, label in enumerate(split.labels)] == reference.samples
    assert split.classes == reference.classes


def test_a_messy_copy_gives_the_same_batches(photos, root, tmp_path):
    train = (root / "train").rename(root / "Train")
    for name in (
        ".DS_Store",
        "red/._00.jpg",
        "red/Thumbs.db",
        "red/notes.txt",
        "README",
        "__MACOSX/red/._00.jpg",
        ".cache/a.jpg",
        "blue/.ipynb_checkpoints/00.jpg",
    ):
        (train / name).parent.mkdir(parents=True, exist_ok=True)
        (train / name).write_text("clutter")
    (train / "empty").mkdir()
    (train / "red/01.jpg").rename(train / "red/01.JPG")
    (train / "red/02.jpg").rename(train / "red/02")
    (train / "red/zoë's trip.jpg/day 1").mkdir(parents=True)
    (train / "red/03.jpg").rename(train / "red/zoë's trip.jpg/day 1/03.jpg")
    (train / "red/04.jpg").symlink_to((train / "red/04.jpg").rename(tmp_path / "elsewhere.jpg"))
    (train / "green").symlink_to((train / "green").rename(tmp_path / "green"))
    (train / "blue/loop").symlink_to(train)
    messy, clean = load_folder(root), load_folder(photos)
    assert messy.classes == clean.classes
    assert all(map(torch.equal, everything(messy), everything(clean)))
    assert "skipped 9 hidden or non-image" in messy.dataset.notes[0]
    assert "no images: empty" in messy.dataset.notes[1]


def test_classes_are_matched_by_name(root):
    (root / "test").rename(root / "validation")
    shutil.rmtree(root / "validation/blue")
    (root / "train/red").rename(root / "train/rosé")
    (root / "validation/red").rename(root / "validation" / unicodedata.normalize("NFD", "rosé"))
    data = load_folder(root)
    assert data.classes == ["blue", "green", "rosé"]
    assert epoch(data.val_dataloader())[1].tolist() == [1, 1, 1, 2, 2, 2]
    assert data.test_dataloader() == []
    (root / "validation/green").rename(root / "validation/Green")
    with pytest.raises(
        UserError, match=r"validation/ has the class 'Green', which .*train/ lacks \(closest: 'green'\)"
    ):
        load_folder(root)


def test_a_class_may_be_called_train(root):
    (root / "train/red").rename(root / "train/train")
    assert load_folder(root / "train").classes == ["blue", "green", "train"]


def test_images_with_no_class_are_told_of(root):
    for file in root.glob("test/*/*"):
        file.rename(root / "test" / f"{file.parent.name}{file.name}")
    dataset = load_folder(root).dataset
    assert dataset.test is None
    assert "skipped 9 image(s) that lie in no class's folder" in dataset.notes[-1]
    with pytest.raises(UserError, match="no labelled images"):
        load_folder(root / "train/red")


def test_damage_stops_training_before_it_starts_unless_skipped(root):
    (root / "train/red/03.jpg").write_bytes((root / "train/red/03.jpg").read_bytes()[:900])
    (root / "train/red/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    (root / "train/red/gone.jpg").symlink_to(root / "nowhere")
    with pytest.raises(UserError, match=r"03\.jpg.*gone\.jpg.*phone\.HEIC.*on_error=skip"):
        load_folder(root)
    data = load_folder(root, "data.on_error=skip", "data.batch_size=1")
    assert len(data.dataset.skipped) == 3
    assert len(epoch(data.train_dataloader())[0]) + len(data.dataset.val) == 29
    (root / "test/red/00.jpg").write_bytes(b"")
    with pytest.raises(UserError, match=r"test/red/00\.jpg.*Evaluation never skips"):
        load_folder(root, "data.on_error=skip")


def test_a_file_that_goes_missing_later_is_named(root):
    data = load_folder(root, "data.cache=none")
    (root / "test/red/00.jpg").unlink()
    with pytest.raises(UserError, match=r"red/00\.jpg: it is missing"):
        epoch(data.test_dataloader())


def test_gray_from_colour_is_pillows(photos):
    from torchvision.transforms.v2 import functional as tv

    colour, gray = (
        epoch(load_folder(photos, "data.normalize=none", f"data.channels={n}").test_dataloader())[0] for n in (3, 1)
    )
    expected = as_tensor(tv.to_pil_image((colour[0] * 255).round().byte()).convert("L"))
    assert torch.equal((gray[0, 0] * 255).round(), expected[0])


@pytest.mark.parametrize("seed", range(20))
def test_the_hold_out_is_stratified_and_leaves_each_class_an_image(seed):
    rng = np.random.default_rng(seed)
    counts, fraction = rng.choice([1, 2, 3, 10, 57], 12), rng.choice([0.01, 0.1, 0.5, 0.9])
    labels = rng.permutation(np.arange(12).repeat(counts))
    rest, held = hold_out(Split(np.zeros((len(labels), 1, 1), np.uint8), labels, list("abcdefghijkl")), fraction, seed)
    assert sorted([*rest.rows, *held.rows]) == list(range(len(labels)))
    assert rest.class_counts.min() >= 1
    assert np.abs(held.class_counts - counts * fraction).max() <= 1


@pytest.mark.parametrize("seed", range(5))
def test_identical_files_never_lie_on_both_sides_of_the_hold_out(seed, tmp_path):
    make_photos(tmp_path, 8)
    for file in list(tmp_path.glob("*/0[0-5].jpg")):
        shutil.copy(file, tmp_path / "red" / f"copy of {file.parent.name} {file.name}")
    dataset = load_folder(tmp_path, "data.val_fraction=0.3", f"data.split_seed={seed}").dataset
    train, val = ({split.photos.contents(row) for row in split.rows} for split in (dataset.train, dataset.val))
    assert len(val) > 3
    assert not train & val


ROWS = [("images/a 1.jpg", "NA"), ("images/é.png", "007"), ("images/c.jpg", "None"), ("images/d.JPG", "big, red")]


@pytest.fixture
def table_root(tmp_path):
    (tmp_path / "images").mkdir()
    for number, (path, _) in enumerate(ROWS):
        picture(9, 9, number).save(tmp_path / path)
    return tmp_path


def read_table(root, text, *overrides):
    (root / "train.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    split = load_folder(root, "data.val_fraction=0", *overrides, kind="csv").dataset.train
    return [(split.photos.name(row).removeprefix(f"{root}/"), split.classes[split.labels[row]]) for row in split.rows]


CLEAN = "path,label\n" + "".join(f'{path},"{label}"\n' for path, label in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nFile Name;Class\n" + "".join(f"{path};{label}\n" for path, label in ROWS),
        "LABEL\tnotes\tImage_Path\n" + "".join(f"{label}\ta, b; c\t{path}\n" for path, label in ROWS),
        "My photos, 2026\n\n,,\n" + CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace(',"', ' , "').replace("path,", " path , "),
        CLEAN.replace("images/", ".\\Images\\"),
        unicodedata.normalize("NFD", CLEAN),
        "id,label\n" + "".join(f'{path[7:-4]},"{label}"\n' for path, label in ROWS),
        ",id,filename,target\n" + "".join(f'{n},{n},{path[7:]},"{label}"\n' for n, (path, label) in enumerate(ROWS)),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(text, table_root):
    assert read_table(table_root, text) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace('"007"', ""), "row 3: the label is empty"),
        (CLEAN.replace("c.jpg", "z.jpg"), "row 4: there is no file 'images/z.jpg'"),
        (CLEAN.replace('"', ""), "row 5: its cells don't line up"),
        (CLEAN.replace('"NA"', '"NA'), "row 2: its cells don't line up"),
        (CLEAN.replace("label", "kind,size"), "no column named 'label'.*data.label_column=kind"),
        (CLEAN.replace("label", "label,class"), "both 'label' and 'class'"),
        (CLEAN.encode("utf-16"), "isn't UTF-8"),
        (CLEAN.encode("cp1252"), "isn't UTF-8"),
        ("\n\n", "is empty"),
    ],
)
def test_a_faulty_table_gives_the_cause(text, message, table_root):
    with pytest.raises(UserError, match=message):
        read_table(table_root, text)


def test_columns_by_key_numbers_in_order_and_an_unlabelled_test_table(table_root):
    text = "pic,label,kind\n" + "".join(
        f"{path},x,{kind}\n" for (path, _), kind in zip(ROWS, (10, 2, 1, 0), strict=True)
    )
    (table_root / "test.csv").write_text("pic\nimages/c.jpg\n")
    (table_root / "train.csv").write_text(text + "images/gone.jpg,x,0\n")
    data = load_folder(table_root, "data.path_column=pic", "data.label_column=Kind", "data.on_error=skip", kind="csv")
    assert data.classes == ["0", "1", "2", "10"]
    assert [error.reason for error in data.dataset.skipped] == ["it is missing"]
    assert "isn't scored" in data.dataset.notes[0]
