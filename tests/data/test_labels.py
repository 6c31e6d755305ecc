"""Each label meets its own image, however a dataset is laid out. Here a file's name says what it should be."""

import itertools
import json
from pathlib import Path

import pytest
from helpers import load_folder, picture

from cropmill import UserError

SEEDS = itertools.count()
LABELS = "cat", "dog"


def put(folder, labels=LABELS * 3, named=True):
    """Gives each image's file name and label."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [(f"{label}{next(SEEDS)}.png" if named else f"{n}.png", label) for n, label in enumerate(labels)]
    for name, _ in rows:
        picture(12, 12, next(SEEDS)).save(folder / name)
    return rows


def put_classes(folder, each=3, inside=""):
    for label in LABELS:
        put(folder / label / inside, [label] * each)


def write(path, *rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), "utf-8")


def read(root, *words, kind="folder"):
    """Each split's files and labels."""
    splits = load_folder(root, "data.val_fraction=0", *words, kind=kind).dataset.splits
    return {
        name: [(Path(split.photos.name(row)), split.classes[split.labels[row]]) for row in split.rows]
        for name, split in splits.items()
    }


def counts(root, *words, **options):
    splits = read(root, *words, **options)
    assert all(path.name.startswith(label) for files in splits.values() for path, label in files)
    return {name: len(files) for name, files in splits.items()}


@pytest.mark.parametrize(
    ("train", "test", "given"),
    [
        ("cars_train", "cars_test", None),
        ("cars_train", "cars_test", "cars_train"),
        ("cars_train", "cars_test", "cars_test"),
        ("cars_train/cars_train", "cars_test/cars_test", None),
        ("cars_train/cars_train", "cars_test/cars_test", "cars_train/cars_train"),
        ("data/Train/jpg", "data/Test/jpg", "data/Train/jpg"),
        ("images/train", "images/test", None),
        ("train", "TestSet", None),
        ("", "test", None),
        ("a", "b", "{train:a,test:b}"),
    ],
)
def test_tables_with_the_same_names_each_read_their_own_folder(train, test, given, tmp_path):
    write(tmp_path / "train.csv", ("file", "label"), *put(tmp_path / train, named=False))
    write(tmp_path / "test.csv", ("file", "label"), *put(tmp_path / test, LABELS[::-1], named=False))
    splits = read(tmp_path, *[f"data.image_folder={given}"] * bool(given), kind="csv")
    assert [{path.parent for path, _ in files} for files in splits.values()] == [{tmp_path / train}, {tmp_path / test}]


def test_no_file_serves_two_splits_or_two_labels(tmp_path):
    rows = put(tmp_path / "a", named=False)
    write(tmp_path / "train.csv", ("file", "label"), *rows, rows[0])
    assert len(read(tmp_path, "data.image_folder=a", kind="csv")["train"]) == 6
    write(tmp_path / "test.csv", ("file", "label"), *put(tmp_path / "b", LABELS, named=False))
    with pytest.raises(UserError, match=r"both lead to .*a/0\.png.*data\.image_folder=\{train:"):
        read(tmp_path, "data.image_folder=a", kind="csv")
    write(tmp_path / "train.csv", ("file", "label"), *rows, ("./0.PNG", "blurry"))
    with pytest.raises(UserError, match=r"0\.png both 'cat' and 'blurry'.*data\.multi_label"):
        read(tmp_path, "data.image_folder={train:a,test:b}", kind="csv")


@pytest.mark.parametrize(
    ("title", "marks", "expected"),
    [
        ("split", "train test val", {"train": 2, "val": 2, "test": 2}),
        ("Usage", "Training PublicTest PrivateTest", {"train": 2, "test": 4}),
        ("data set", "TRAIN valid TRAIN", {"train": 4, "val": 2}),
        ("is_valid", "False False True", {"train": 4, "val": 2}),
        ("is_training_image", "1 0 1", {"train": 4, "test": 2}),
        ("vehicle", "train bus train", {"train": 6}),
        ("split", "0 1 2", "row 2: 'split' is '0'.*data.split_column=false"),
        ("phase", "train test spare", "row 6: 'phase' is 'spare'"),
    ],
)
def test_a_column_of_splits(title, marks, expected, tmp_path):
    rows = [(*row, marks.split()[number // 2]) for number, row in enumerate(put(tmp_path / "images"))]
    write(tmp_path / "train.csv", ("file", "label", title), *rows)
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            counts(tmp_path, kind="csv")
    else:
        assert counts(tmp_path, kind="csv") == expected
    assert counts(tmp_path, "data.split_column=false", kind="csv") == {"train": 6}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Training Set", "TestData"),
        ("train", "test_set"),
        ("train/images", "test/images"),
        ("archive/Train", "archive/Test"),
    ],
)
def test_split_folders_with_other_names(train, test, tmp_path):
    put_classes(tmp_path / train)
    put_classes(tmp_path / test, 1)
    put((tmp_path / train.split("/")[0]).with_name("seg_pred") if train.startswith("seg") else tmp_path / ".hidden")
    assert counts(tmp_path) == {"train": 6, "test": 2}


def test_splits_within_classes(tmp_path):
    put_classes(tmp_path, 3, "train")
    put_classes(tmp_path, 1, "test")
    assert counts(tmp_path) == {"train": 6, "test": 2}


def test_folders_shaped_like_splits_are_refused_and_either_remedy_works(cli, tmp_path):
    put_classes(tmp_path / "set/lernen")
    put_classes(tmp_path / "set/prüfen", 1)
    assert "unclear which are splits" in cli("inspect", "data=folder", "data.root=set", status=1)
    assert counts(tmp_path / "set", "data.split_folders={train:lernen,test:prüfen}") == {"train": 6, "test": 2}
    assert {label for _, label in read(tmp_path / "set", "data.split_folders=false")["train"]} == {"lernen", "prüfen"}
    for year in "2025", "2026":
        put_classes(tmp_path / "dated", 1, year)
    assert counts(tmp_path / "dated") == {"train": 4}


@pytest.mark.parametrize("name", ["metadata.csv", "Labels.csv", "metadata.jsonl"])
def test_a_label_file_beside_shards(name, tmp_path):
    rows = [(f"{part}/{file}", label) for part in ("p0", "p1") for file, label in put(tmp_path / "train" / part)]
    if name.endswith("csv"):
        write(tmp_path / "train" / name, ("file_name", "label"), *rows)
    else:
        lines = (json.dumps({"file_name": file, "label": label, "box": [1]}) for file, label in rows)
        (tmp_path / "train" / name).write_text("\n".join(lines))
    assert counts(tmp_path) == {"train": 12}


def test_a_table_that_disagrees_with_the_folders_is_never_passed_over(tmp_path):
    rows = [row for part in ("p0", "p1") for row in put(tmp_path / part)]
    write(tmp_path / "predictions.csv", ("path", "label", "probability"), *((*row, 1) for row in rows))
    assert {label for _, label in read(tmp_path)["train"]} == {"p0", "p1"}
    write(tmp_path / "notes.csv", ("file", "class"), *rows)
    with pytest.raises(UserError, match=r"data\.label_file=notes\.csv.*data\.label_file=false"):
        read(tmp_path)
    assert counts(tmp_path, "data.label_file=notes.csv") == {"train": 12}
    assert {label for _, label in read(tmp_path, "data.label_file=false")["train"]} == {"p0", "p1"}


def test_what_cant_be_seen_makes_no_class(tmp_path):
    rows = put(tmp_path / "images")
    spelled = "\xa0cat\xa0", "dog\u200b", "cat", "\ufeffdog", "cat\u2009", "dog"
    write(tmp_path / "train.csv", ("file", "label"), *zip(dict(rows), spelled, strict=True))
    assert counts(tmp_path, kind="csv") == {"train": 6}
    put_classes(tmp_path / "set")
    put(tmp_path / "set/cat\xa0", ["cat"])
    assert counts(tmp_path / "set") == {"train": 7}
    put(tmp_path / "set/Cat", ["Cat"])
    with pytest.raises(UserError, match="both the class 'Cat' and the class 'cat'"):
        counts(tmp_path / "set")
    assert counts(tmp_path / "set", "data.classes=[Cat,cat,dog]") == {"train": 8}


def test_our_own_outputs_are_no_class(cli, tmp_path):
    put_classes(tmp_path)
    cli("preview", "data=folder", "data.root=.", "model.pretrained=false")
    assert list(tmp_path.glob("outputs/*/preview.png"))
    assert counts(tmp_path) == {"train": 6}


@pytest.mark.parametrize("stride", [2, 3, 50])
def test_a_stride_thins_each_class_alike(stride, tmp_path):
    write(tmp_path / "train.csv", ("file", "label"), *put(tmp_path, LABELS * 6))
    labels = [label for _, label in read(tmp_path, f"data.stride={stride}", kind="csv")["train"]]
    assert labels.count("cat") == labels.count("dog") == -(-6 // stride)


def test_names_on_the_command_line_are_taken_as_typed(tmp_path):
    write(tmp_path / "train.csv", ("file", "1.10"), *put(tmp_path / "2024", ["rayé", "côtelé", "007", "other"]))
    words = "data.image_folder=2024", "data.label_column=1.10", "data.classes=[rayé,côtelé,007]"
    assert counts(tmp_path, *words, kind="csv") == {"train": 3}


@pytest.mark.parametrize(
    "names", [("dog", "DOG"), ("dog", "dog."), ("dog", "\uff44og"), ("1", "1.0"), ("12", "1.2E+01")]
)
def test_one_class_in_two_spellings_is_refused(names, tmp_path):
    write(tmp_path / "train.csv", ("file", "label"), *zip(dict(put(tmp_path, "abcd")), (*names, "A", "a"), strict=True))
    with pytest.raises(UserError, match="both the class"):
        read(tmp_path, kind="csv")
    write(
        tmp_path / "train.csv",
        ("file", "label"),
        *zip(dict(put(tmp_path, "abcd")), ("7", "007", "A", "a"), strict=True),
    )
    assert len(read(tmp_path, kind="csv")["train"]) == 4
