import io
import json
import re
import shlex
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import TINY, epoch, load_folder, result_of, rows_of, weights_of
from shard_files import CLASSES, samples, write_members, write_parquet, write_shards, write_tar

from cropmill import UserError
from cropmill.data.shards.parquet import ParquetShard
from cropmill.data.shards.tar_headers import members
from cropmill.storage.stored import LocalFile

KINDS = "parquet", "webdataset"
TRAIN, TEST = samples(24), samples(6, 100)


def held(root, *words, kind="parquet"):
    """Each split's files and labels."""
    splits = load_folder(root, "data.val_fraction=0", *words, kind=kind).dataset.splits
    return {
        name: [(split.photos.contents(row), split.label_of(row)) for row in split.rows.tolist()]
        for name, split in splits.items()
    }


def named(rows):
    return [(data, CLASSES[label]) for data, label in rows]


def advice(root, *words, kind="parquet", match=None):
    """The first setting that the error suggests."""
    with pytest.raises(UserError, match=match) as refusal:
        held(root, *words, kind=kind)
    return shlex.split(re.search(r"as in ('.*?'|\S+?(?=[.,]?(\s|$)))", str(refusal.value))[1])[0]


@pytest.mark.parametrize("kind", KINDS)
def test_shards_give_the_batches_of_the_same_files_in_folders(kind, tmp_path):
    write_shards(kind, tmp_path / "shards", {"train": TRAIN, "test": TEST})
    for number, (data, label) in enumerate(TRAIN):
        (tmp_path / f"files/{label}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"files/{label}/{number:02}.jpg").write_bytes(data)
    ours = load_folder(tmp_path / "shards", "data.val_fraction=0", kind=kind)
    theirs = load_folder(tmp_path / "files", "data.val_fraction=0")
    assert ours.classes == CLASSES
    for own, other in zip(epoch(ours.train_dataloader()), epoch(theirs.train_dataloader()), strict=True):
        assert torch.equal(own, other)
    assert held(tmp_path / "shards", kind=kind) == {"train": named(TRAIN), "test": named(TEST)}


@pytest.mark.parametrize("seed", range(24))
def test_each_value_is_what_arrow_reads_whatever_the_writer_chose(seed, tmp_path):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0, 3, 900, 70_000, 200_000], 60, p=[0.05, 0.1, 0.55, 0.2, 0.1])
    values = [rng.integers(0, rng.choice([2, 256]), length, np.uint8).tobytes() for length in lengths]
    values = [None if rng.random() < 0.1 and seed % 3 else values[rng.integers(60)] for _ in range(90)]
    field = pa.field("bytes", pa.large_binary() if seed % 5 else pa.binary(), nullable=bool(seed % 3))
    images = pa.array([{"bytes": value} for value in values], pa.struct([field])) if seed % 2 else pa.array(values)
    uses_dictionary = bool(rng.integers(2))
    options = {
        "compression": ["none", "snappy", "snappy", "zstd"][seed % 4] if seed < 22 else ["gzip", "lz4"][seed % 2],
        "use_dictionary": uses_dictionary,
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "row_group_size": int(rng.choice([7, 1000])),
        "write_batch_size": int(rng.choice([4, 1024])),
        "data_page_size": int(rng.choice([1000, 1 << 20])),
        "column_encoding": "DELTA_LENGTH_BYTE_ARRAY" if seed % 7 == 0 and not uses_dictionary else None,
    }
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet", **options)
    shard = ParquetShard(LocalFile(tmp_path / "a.parquet"), None, None)
    order = rng.permutation(len(values)).tolist()
    assert [shard.load(row) for row in order] == [values[row] for row in order]


def test_a_value_is_read_without_its_row_group(tmp_path):
    rng, sizes = np.random.default_rng(0), []
    write_parquet(tmp_path / "a.parquet", [(rng.bytes(50_000), 0) for _ in range(200)], row_group_size=200)

    class Watched(LocalFile):
        def read(self, start, stop):
            sizes.append(stop - start)
            return super().read(start, stop)

    shard = ParquetShard(Watched(tmp_path / "a.parquet"), None, None)
    shard.load(0)
    assert max(sizes) < 5e6
    sizes.clear()
    shard.load(150)
    assert 50_000 <= sum(sizes) < 200_000


def test_damage_to_a_parquet_file_never_ends_in_a_traceback(tmp_path):
    write_parquet(tmp_path / "a.parquet", TRAIN[:10])
    whole, rng, refused = (tmp_path / "a.parquet").read_bytes(), np.random.default_rng(0), 0
    start = pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(0).dictionary_page_offset
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[start + rng.integers(40)] = rng.integers(256)
        (tmp_path / "b.parquet").write_bytes(damaged)
        try:
            list(map(ParquetShard(LocalFile(tmp_path / "b.parquet"), None, None).load, range(10)))
        except UserError as error:
            refused += "b.parquet" in str(error)
    assert refused > 30


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kept", [0, 1024, 0.5, 0.8])
def test_a_truncated_shard_is_named(kind, kept, tmp_path):
    write_shards(kind, tmp_path, {"train": TRAIN})
    shard = sorted(tmp_path.rglob("train*"))[1]
    data = shard.read_bytes().rstrip(b"\0")
    shard.write_bytes(data[: kept if isinstance(kept, int) else int(kept * len(data)) // 512 * 512])
    with pytest.raises(UserError, match=rf"^{shard} is cut short"):
        held(tmp_path, kind=kind)


def test_what_is_amiss_in_parquet_is_named(tmp_path):
    write_shards("parquet", tmp_path, {"train": TRAIN, "test": [(data, -1) for data, _ in TEST]})
    assert list(held(tmp_path)) == ["train"]
    for word, message in ("label_column", r"no such column\. It has label"), ("image_column", "has images in image"):
        with pytest.raises(UserError, match=f"data.{word} is 'wrong', but .*{message}"):
            held(tmp_path, f"data.{word}=wrong")
    second = tmp_path / "data/train-00001-of-00002.parquet"
    for row, message in (
        ((TRAIN[0][0], -1), "row 2: the label is empty"),
        ((TRAIN[0][0], 7), "row 2: 'label' is 7"),
        ((None, 1), "2/2.jpg: the shard holds no image"),
    ):
        write_parquet(second, [*TRAIN[12:14], row])
        with pytest.raises(UserError, match=f"{second}.{{1,2}}{message}"):
            held(tmp_path)
    assert len(held(tmp_path, "data.on_error=skip")["train"]) == 14
    second.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserError, match="git lfs pull"):
        held(tmp_path)
    second.unlink()
    with pytest.raises(UserError, match="lacks data/train-00001-of-00002"):
        held(tmp_path)
    assert held(tmp_path, "data.include=*") == {"train": named(TRAIN[:12])}


def test_the_advice_for_several_configurations_and_label_columns_works(tmp_path):
    labels = [label for _, label in TRAIN]
    features = {name: {"names": CLASSES, "_type": "ClassLabel"} for name in ("fine_label", "coarse_label")}
    for size in "160px", "320px":
        write_parquet(tmp_path / size / "train/0000.parquet", TRAIN, features, dict.fromkeys(features, labels))
    first = advice(tmp_path, match="several series")
    second = advice(tmp_path, first, match="fine_label.*coarse_label")
    assert held(tmp_path, first, second) == {"train": named(TRAIN)}


def test_parquet_with_a_column_of_splits_and_one_of_groups(tmp_path):
    columns = {"kind": [CLASSES[label] for _, label in TRAIN], "split": ["train", "train", "test"] * 8}
    write_parquet(tmp_path / "all.parquet", TRAIN, {}, columns | {"patient": list(range(24))})
    found = held(tmp_path / "all.parquet", "data.label_column=kind")
    assert (found["test"], len(found["train"])) == (named(TRAIN[2::3]), 16)
    write_parquet(tmp_path / "all.parquet", TRAIN, {}, {"label": columns["kind"], "patient": [0, 1, 2, 3] * 6})
    dataset = load_folder(tmp_path, "data.group_column=patient", "data.val_fraction=0.25", kind="parquet").dataset
    assert len(set(dataset.val.rows % 4)) == 1
    assert set(dataset.val.rows % 4).isdisjoint(dataset.train.rows % 4)


def test_tar_shards_as_people_make_them(tmp_path):
    contents = [(f"./dir.v1/{n}.JPG", data) for n, (data, _) in enumerate(TRAIN)]  # and only then the labels
    contents += [
        (f"./dir.v1/{n}.json", json.dumps({"label": CLASSES[own], "box": {}}).encode())
        for n, (_, own) in enumerate(TRAIN)
    ]
    contents += [("./dir.v1/._0.JPG", b"fork"), ("README", b"text")]
    write_members(tmp_path / "a/part.tar.gz", contents)
    assert held(tmp_path / "a", kind="webdataset") == {"train": named(TRAIN)}
    with pytest.raises(UserError, match=r"Raise data\.disk_cache_gb"):
        write_members(tmp_path / "b/part.tar.gz", contents)
        held(tmp_path / "b", "data.disk_cache_gb=0", kind="webdataset")
    write_members(tmp_path / "a/part.tar.gz", contents + [(f"dir.v1/{n}.mask.png", b"mask") for n in range(24)])
    chosen = advice(tmp_path / "a", kind="webdataset", match="several images")
    assert held(tmp_path / "a", chosen, kind="webdataset") == {"train": named(TRAIN)}
    for lost, message in (30, "part.tar, sample dir.v1/6: the label is empty"), (6, "6: the shard holds no image"):
        write_members(tmp_path / "c/part.tar", contents[:lost] + contents[lost + 1 :])
        with pytest.raises(UserError, match=message):
            held(tmp_path / "c", kind="webdataset")


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_the_members_are_those_that_tarfile_finds(form):
    rng, stream = np.random.default_rng(form), io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=form) as tar:
        for number in range(60):
            member = tarfile.TarInfo(f"{'é' * rng.integers(1, 60)}/{'x' * rng.integers(1, 90)}{number}.jpg")
            member.type = [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE][number % 4]
            member.name, member.linkname = member.name if number else "first", "first"
            member.size = int(rng.choice([0, 512, 700])) * member.isfile()
            member.mtime = 1.5 if form == tarfile.PAX_FORMAT else 1
            tar.addfile(member, io.BytesIO(rng.bytes(member.size)))
    data = stream.getvalue()
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        expected = [(own.name, tar.extractfile(own).read()) for own in tar if own.isfile() or own.islnk()]
    assert [(own.name, data[own.start :][: own.size]) for own in members(stream)] == expected
    with pytest.raises(ValueError, match="damaged"):
        list(members(io.BytesIO(b"F" + data[1:])))


def test_a_pattern_chooses_shards(tmp_path):
    for number in range(3):
        write_tar(tmp_path / f"shard-{number:03}.tar", TRAIN[number::3])
    assert len(held(tmp_path / "shard-{000..001}.tar", kind="webdataset")["train"]) == 16
    assert len(held(tmp_path / "*2.tar", kind="webdataset")["train"]) == 8
    assert len(held(tmp_path, "data.exclude=*001.tar", kind="webdataset")["train"]) == 16
    with pytest.raises(UserError, match=r"there is no shard-003\.tar"):
        held(tmp_path / "shard-{000..003}.tar", kind="webdataset")


@pytest.mark.parametrize("kind", KINDS)
def test_no_copy_of_a_training_image_is_scored(kind, tmp_path):
    write_shards(kind, tmp_path, {"train": TRAIN + TRAIN[::2], "test": TEST + TRAIN[1::2]})
    dataset = load_folder(tmp_path, "data.val_fraction=0.3", kind=kind).dataset
    train, val, test = (
        {split.photos.contents(row) for row in split.rows.tolist()} for split in dataset.splits.values()
    )
    assert train.isdisjoint(val | test) and val.isdisjoint(test)
    assert test >= {data for data, _ in TEST}


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_on_shards_resumes_exactly_and_scores_each_image_once(kind, quick, tmp_path):
    write_shards(kind, tmp_path / "set", {"train": TRAIN, "test": TEST})
    words = (
        f"data={kind}",
        "data.root=set",
        *TINY,
        "model.pretrained=false",
        "optim.schedule=constant",
        "optim.warmup=0",
    )
    quick("train", *words, "trainer.max_steps=8", "hydra.run.dir=whole")
    quick("train", *words, "trainer.max_steps=3", "hydra.run.dir=parts")
    (tmp_path / "set").rename(tmp_path / "moved")
    quick("train", "resume=parts", "trainer.max_steps=8", "data.root=moved")
    torch.testing.assert_close(weights_of(tmp_path / "parts"), weights_of(tmp_path / "whole"), rtol=0, atol=0)
    scored = [row["path"] for row in rows_of(tmp_path / "parts/predictions.csv") if row["split"] == "test"]
    assert len(set(scored)) == len(scored) == result_of(tmp_path / "parts")["test"]["count"] == 6
    quick("evaluate", "ckpt=parts", "data.root=moved", "split=val", "hydra.run.dir=again")
    assert result_of(tmp_path / "again")["val"]["top1"] == result_of(tmp_path / "parts")["val"]["top1"]
    write_shards(kind, tmp_path / "moved", {"train": samples(24, 50)})
    assert "aren't those that this run began with" in quick("train", "resume=parts", "trainer.max_steps=9", status=1)
