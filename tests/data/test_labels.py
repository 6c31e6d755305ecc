"""Each label meets its own image, however a dataset is laid out. Here a file's name says what it should be."""

import itertools
import json
import re
import shlex
from pathlib import Path

import pytest
from helpers import TINY, load_folder, picture, rows_of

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


def one_hot(rows, no=0):
    return [(name, *(1 if label == own else no for own in LABELS)) for name, label in rows]


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


FORMS = {
    "any_name.csv": lambda rows: lines([("Bild", "Klasse"), *rows], ";"),
    "bare.csv": lines,
    "label_first.tsv": lambda rows: lines((row[::-1] for row in rows), "\t"),
    "train.txt": lambda rows: lines(rows, " "),
    "aligned.txt": lambda rows: "Our own list\n\n" + lines(rows, "    ").replace("\n", " \r\n"),
    "stems.txt": lambda rows: lines(rows, " ").replace(".png", ""),
    "boxes.txt": lambda rows: lines(((*row, 0, 1, 11, 11) for row in rows), "\t"),
    "pandas.csv": lambda rows: lines([("", 0, 1), *((n, *row) for n, row in enumerate(rows))]).replace(
        ",0,1", ",0,label", 1
    ),
    "numbered.csv": lambda rows: lines([(0, 1), *rows]),
    "flags.csv": lambda rows: lines([("image_id", *LABELS), *one_hot(rows)], ", ").replace(".png", ""),
    "floats.csv": lambda rows: lines([("image", *LABELS), *one_hot(rows, 0.0)]),
    "ticks.csv": lambda rows: lines([("image", *LABELS), *one_hot(rows, "")]),
    "signs.txt": lambda rows: lines([("image", *LABELS), *one_hot(rows, -1)], " "),
    "windows.csv": lambda rows: lines([("path", "label"), *((rf"C:\Users\me\{name}", own) for name, own in rows)]),
    "urls.csv": lambda rows: lines([("image", "choice"), *((f"https://host/a/{name}?k=1", own) for name, own in rows)]),
    "served.csv": lambda rows: lines([("image", "tag"), *((f"/files/?d=x%20y/{name}", own) for name, own in rows)]),
    "export.json": lambda rows: json.dumps(
        [{"image": f"/upload/1/{name}", "choice": own} for name, own in rows], indent=1
    ),
    "rows.jsonl": lambda rows: "\n".join(json.dumps({"file_name": name, "labels": [own]}) for name, own in rows),
}


@pytest.mark.parametrize("name", FORMS)
def test_one_reader_takes_every_form_wherever_it_lies(name, tmp_path):
    (tmp_path / "one/README.txt").parent.mkdir()
    (tmp_path / "one/README.txt").write_text("Photos of a cat and a dog.\nAll rights reserved.")
    (tmp_path / "one" / name).write_text(FORMS[name](put(tmp_path / "one/images")))
    for kind, root in ("csv", tmp_path / "one"), ("folder", tmp_path / "one"), ("csv", tmp_path / "one" / name):
        assert counts(root, kind=kind) == {"train": 6}
    for split in "train", "valid":
        rows = put(tmp_path / "each" / split)
        (tmp_path / "each" / split / name.replace("train", "list")).write_text(FORMS[name](rows))
    for kind in "csv", "folder":
        assert counts(tmp_path / "each", kind=kind) == {"train": 6, "val": 6}


def test_spaces_in_a_lists_paths_and_labels(tmp_path):
    rows = put(tmp_path / "my images", ["a cat", "dog", "a big dog"] * 2)
    (tmp_path / "train.txt").write_text(lines(((f"my images/{name}", own) for name, own in rows), " "))
    assert counts(tmp_path, kind="csv") == {"train": 6}


def test_columns_by_number_with_and_without_a_header(tmp_path):
    rows = [(n, name.removesuffix(".png"), n % 2, "a") for n, (name, _) in enumerate(put(tmp_path, named=False))]
    for header in [], [("n", "stem", "kind", "other")]:
        write(tmp_path / "table.csv", *header, *rows)
        found = read(tmp_path / "table.csv", "data.path_column=1", "data.label_column=2", kind="csv")["train"]
        assert [(path.stem, label) for path, label in found] == [(str(n), str(n % 2)) for n in range(6)]
    with pytest.raises(UserError, match=r"data\.label_column is '7', but .* It has n \(0\), stem"):
        read(tmp_path / "table.csv", "data.path_column=1", "data.label_column=7", kind="csv")


def test_tables_of_one_family_are_the_splits(tmp_path):
    for name in "Training_set.txt", "Testing_set.txt", "val_old.csv":
        (tmp_path / name).write_text(lines(put(tmp_path / "images"), " "))
    write(tmp_path / "sample_submission.csv", ("id", "label"), *put(tmp_path / "images"))
    assert counts(tmp_path, kind="csv") == counts(tmp_path) == {"train": 6, "test": 6}


def test_class_folders_with_a_list_for_val_and_a_heap_for_test(tmp_path):
    put_classes(tmp_path / "train", inside="images")
    write(tmp_path / "val/val_annotations.txt", *((*row, 0, 0, 9, 9) for row in put(tmp_path / "val/images")))
    put(tmp_path / "test/images")
    assert counts(tmp_path) == {"train": 6, "val": 6}


def test_a_roots_table_never_labels_the_test_by_the_training_images_names(tmp_path):
    write(tmp_path / "labels.csv", ("id", "label"), *put(tmp_path / "train", named=False))
    put(tmp_path / "test", named=False)
    for kind in "folder", "csv":
        assert list(read(tmp_path, kind=kind)) == ["train"]


def test_a_missing_file_is_never_taken_for_another_of_its_name(tmp_path):
    put(tmp_path / "cats", ["cat"], named=False)
    put(tmp_path, LABELS, named=False)
    for names, message in (
        (("/home/cats/0.png", "/home/cats/1.png"), "no file"),
        (("/a/0.png", "/b/0.png"), "both '/a/"),
    ):
        write(tmp_path / "train.csv", ("file", "label"), *zip(names, LABELS, strict=True))
        with pytest.raises(UserError, match=f"row 3: .*{message}"):
            read(tmp_path, kind="csv")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ((1, 1), "row 8: .*both 'cat' and 'dog'.*multi_label"),
        ((0, 0), "row 8: the label is empty"),
        ((1, ""), "row 8: 'dog' is ''"),
    ],
)
def test_a_faulty_row_of_flags_is_named(cells, message, tmp_path):
    *rows, (last, _) = put(tmp_path, LABELS * 3 + ("cat",))
    write(tmp_path / "train.csv", ("file", *LABELS), *one_hot(rows), (last, *cells))
    with pytest.raises(UserError, match=message):
        read(tmp_path, kind="csv")


@pytest.mark.parametrize("classes", ["wxyz", ("bird", "target", "tree"), ("bus", "car", "train")])
def test_a_class_among_flags_may_have_the_name_of_a_column(classes, tmp_path):
    rows = [(name, *(int(label == own) for own in classes)) for name, label in put(tmp_path, list(classes) * 2)]
    write(tmp_path / "train.csv", ("file", *classes), *rows)
    assert counts(tmp_path, kind="csv") == {"train": len(rows)}


def followed(root, kind):
    """The counts, once each error's first advice has been taken, and that advice."""
    words = []
    for _ in range(4):
        try:
            return counts(root, *words, kind=kind), words
        except UserError as error:
            words += shlex.split(re.search(r"(?:as in|set) ('data.*?'|data\S+?(?=[.,]?(\s|$)))", str(error))[1])
    raise AssertionError(words)


@pytest.mark.parametrize("kind", ["csv", "folder"])
def test_where_a_layout_is_ambiguous_the_advice_works(kind, tmp_path):
    rows = put(tmp_path / "images")
    for name in "first.csv", "second.csv":
        write(
            tmp_path / name,
            ("Bild", "Maske", "Breite", "Tier art"),
            *((own, f"m{own}", 12, label) for own, label in rows),
        )
    expected = ["data.label_file=first.csv", "data.path_column=Bild", "data.label_column=Tier art"]
    found, words = followed(tmp_path, kind)
    assert (found, sorted(words)) == ({"train": 6}, sorted(expected))


def mask_of(path, name):
    (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
    picture(12, 12, next(SEEDS)).convert("L").point(lambda level: 255 * (level > 128)).save(path.parent / name)


@pytest.mark.parametrize(
    ("inside", "mask", "glob"),
    [
        ("{label}", "{stem}.bmp", "*.bmp"),
        ("{label}", "{stem}_mask.png", "*_mask.*"),
        ("{label}", "{stem}-GT.png", "*-GT.*"),
        ("{label}", "mask_{stem}.png", "mask_*.*"),
        ("{label}", "{stem}-d01.bmp", "*-d*"),
        ("{label}/images", "../masks/{stem}.png", "masks/*"),
        ("images/{label}", "../../masks/{label}/{stem}.png", "masks/*"),
    ],
)
def test_masks_are_refused_with_the_glob_that_leaves_them_out(inside, mask, glob, tmp_path):
    for label in LABELS:
        for name, _ in put(folder := tmp_path / inside.format(label=label), [label] * 3):
            mask_of(folder / name, mask.format(stem=name[:-4], label=label))
    assert followed(tmp_path, "folder") == ({"train": 6}, [f"data.exclude={glob}"])


def test_what_only_looks_like_a_mask_is_kept_and_a_glob_must_match(tmp_path):
    for label in "mask", "no_mask":
        for name, _ in put(tmp_path / label, [label] * 3, named=False):
            picture(12, 12, next(SEEDS)).save((tmp_path / label / name).with_suffix(".jpg"))
    assert len(read(tmp_path)["train"]) == 12
    assert len(read(tmp_path, "data.include=*.JPG", "data.exclude=[0.*,no_mask/1.*]")["train"]) == 3
    mask_of(tmp_path / "mask/0.png", "0_mask.png")
    assert len(read(tmp_path, "data.include=*")["train"]) == 13
    with pytest.raises(UserError, match=r"data\.exclude has '\*\.tif', which matches none"):
        read(tmp_path, "data.exclude=[*.tif,*_mask.*]")


def test_a_table_of_stems_with_masks_beside_its_images(tmp_path):
    rows = put(tmp_path / "images")
    for name, _ in rows:
        (tmp_path / "images" / name).rename(photo := (tmp_path / "images" / name).with_suffix(".jpg"))
        mask_of(photo, name)
    write(tmp_path / "train.csv", ("id", "label"), *((name[:-4], label) for name, label in rows))
    assert followed(tmp_path, "csv") == ({"train": 6}, ["data.exclude=*.png"])
    assert {path.suffix for path, _ in read(tmp_path, "data.exclude=*.png", kind="csv")["train"]} == {".jpg"}


def test_predict_finds_a_lists_images_where_training_would(quick, tmp_path):
    write(tmp_path / "train.csv", ("key", "label"), *put(tmp_path / "cars_train", named=False))
    quick(
        "train", "data=csv", "data.root=.", *TINY, "model.pretrained=false", "trainer.max_steps=1", "hydra.run.dir=.r"
    )
    stems = [name[:-4] for name, _ in put(tmp_path / "cars_test", named=False)]
    put(tmp_path / "other/images", named=False)
    put(tmp_path / "other/scans", named=False)
    for name, text, folder, *words in (
        ("test.csv", "\n".join(["image_id", *stems]), "cars_test"),
        ("test.txt", lines(((f"{stem}.png", 0) for stem in stems), " "), "cars_test"),
        ("other/list.txt", "\n".join(stems), "other/images"),
        ("other/list.jsonl", "\n".join(json.dumps({"image": f"/upload/{own}.png"}) for own in stems), "other/images"),
        (
            "other/list.csv",
            lines((9, stem) for stem in stems),
            "other/scans",
            "data.image_folder=scans",
            "data.path_column=1",
        ),
    ):
        (tmp_path / name).write_text(text)
        quick("predict", "ckpt=.r", f"input={name}", "overwrite=true", *words)
        assert [row["path"] for row in rows_of(tmp_path / "predictions.csv")] == [
            f"{folder}/{own}.png" for own in stems
        ]
    assert "one of this command's inputs" in quick(
        "predict", "ckpt=.r", "input=cars_test", "output=train.csv", "overwrite=true", status=1
    )


def test_one_table_whose_paths_name_the_splits(tmp_path):
    rows = [(f"{own}/{name}", label) for own in ("train", "test") for name, label in put(tmp_path / own)]
    write(tmp_path / "labels.csv", ("file", "label"), *rows)
    assert counts(tmp_path, kind="csv") == counts(tmp_path) == {"train": 6, "test": 6}
    assert counts(tmp_path, "data.split_column=false", kind="csv") == {"train": 12}


def test_a_list_beside_the_masks_means_the_images_next_door(tmp_path):
    rows = put(tmp_path / "images")
    for name, _ in rows:
        mask_of(tmp_path / "annotations/trimaps" / name, name)
    (table := tmp_path / "annotations/trainval.txt").write_text(lines(rows, " ").replace(".png", ""))
    assert {path.parent.name for path, _ in read(table, kind="csv")["train"]} == {"images"}


def test_numbered_paths_are_labelled_by_their_folders_at_any_depth(tmp_path):
    rows = [(label, name) for label in LABELS for name, _ in put(tmp_path / "data/x" / label, [label] * 3, named=False)]
    (tmp_path / "images.txt").write_text(lines(((n, "/".join(row)) for n, row in enumerate(rows, 1)), " "))
    assert [(path.parent.name, label) for path, label in read(tmp_path, kind="csv")["train"]] == [
        (own, own) for own, _ in rows
    ]
    (tmp_path / "data/x/dog/1.png").unlink()
    with pytest.raises(UserError, match="row 5: there is no file"):
        read(tmp_path, kind="csv")


def test_folders_that_only_store_are_no_classes_and_codes_need_naming(tmp_path):
    rows = [row for part in ("images_001", "images_002") for row in put(tmp_path / part)]
    marked = ((n, *row, n // 4) for n, row in enumerate(rows))
    write(tmp_path / "entries.csv", ("img_id", "img_filename", "diagnosis", "split"), *marked)
    assert followed(tmp_path, "folder") == ({"train": 4, "val": 4, "test": 4}, ["data.split_column=split"])


def test_class_folders_beside_a_list_of_test_images(tmp_path):
    for name in "train", "test":
        write(tmp_path / f"{name}.csv", *((f"{own}/{put(tmp_path / own, [own])[0][0]}", own) for own in LABELS))
    with pytest.raises(UserError, match=r"test\.csv lists images as test.*data=csv"):
        counts(tmp_path)
    assert counts(tmp_path, kind="csv") == {"train": 2, "test": 2}
