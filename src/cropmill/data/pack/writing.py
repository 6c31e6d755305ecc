"""Writing a pack: for each split, an index and a few large files of records, all in Arrow's IPC format."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from cropmill.config import manifest
from cropmill.console import tracked
from cropmill.data.dataset import Dataset
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.decoding.photos import Photos, Trait
from cropmill.data.pack.tiles import Layout
from cropmill.data.pack.transcode import Record, record_of
from cropmill.data.sources.pack import spans_in
from cropmill.data.split import Split
from cropmill.data.splitting.contents import contents_of
from cropmill.data.threads import in_parallel
from cropmill.files import sync, write_json
from cropmill.storage.download import staging
from cropmill.storage.stored import LocalFile

BATCH_BYTES = 64 << 20
BATCHES_A_FILE = 64
RECORDS = pa.schema([("data", pa.large_binary())])
NUMBERS = ("label", "height", "width", "orientation", "traits", *Layout._fields)


def write_pack(
    dataset: Dataset, output: Path, settings: Mapping[str, Any], max_side: int | None, quality: int | None, threads: int
) -> None:
    """`output` appears only when the pack is whole. It may be an empty folder, or a pack, which is replaced."""
    with staging(output) as stage:
        folder = stage / "pack"
        folder.mkdir()
        fixed: dict[str, Any] = {}
        signed = not settings.get("recipe", {}).get("standard")
        splits = {
            name: _write_split(name, split, folder, max_side, quality, threads, fixed, signed)
            for name, split in dataset.splits.items()
        }
        about = {"version": manifest.VERSION, "classes": dataset.classes, "max_side": max_side, "quality": quality}
        plain = json.loads(json.dumps(about | {"settings": settings, "fixed": fixed, "splits": splits}))
        write_json(folder / manifest.NAME, plain | {"checksum": manifest.checksum(plain)})
        if (output / manifest.NAME).exists():
            output.replace(stage / "replaced")
        folder.replace(output)


def _write_split(
    name: str,
    split: Split,
    folder: Path,
    max_side: int | None,
    quality: int | None,
    threads: int,
    fixed: dict,
    signed: bool,
) -> dict[str, Any]:
    """`fixed` gathers the parts of the pixel policy that have gone into the records, and so can't be changed.

    The index has all that dividing and planning need, so a remote pack's records are fetched only to be decoded.
    """
    rows, images, photos = split.rows.tolist(), split.images, split.photos
    is_raw = not isinstance(images, Photos) and quality is None and max(images.shape[1:3]) <= (max_side or np.inf)
    if is_raw:
        records: Iterator[Record] = (Record(images[row].tobytes(), *images.shape[1:3]) for row in rows)  # type: ignore[index,union-attr]
    else:
        records = in_parallel(
            partial(record_of, photos, max_side=max_side, quality=quality), rows, photos.readers(threads), chunk=4
        )
    numbers, hashes = np.zeros((len(rows), len(NUMBERS)), np.int32), np.zeros(len(rows), np.uint64)

    def batches() -> Iterator[pa.RecordBatch]:
        waiting, size = [], 0
        for place, record in enumerate(tracked(records, len(rows), f"Packing {name}")):
            row, traits = rows[place], photos.traits(rows[place]) if isinstance(photos, EncodedPhotos) else 0
            if isinstance(photos, EncodedPhotos):
                fixed.update(photos.fixed_by(traits, record.is_converted))
            label, kept = (
                -1 if split.is_multi_label else split.labels[row],
                0 if record.is_converted else traits & ~Trait.TURNED,
            )
            numbers[place] = label, record.height, record.width, record.orientation, kept, *record.layout
            hashes[place] = xxh3_64_intdigest(record.data)
            waiting.append(record.data)
            size += len(record.data)
            if size >= BATCH_BYTES or place == len(rows) - 1:
                yield pa.record_batch([waiting], RECORDS)
                waiting, size = [], 0

    files, remaining = [], batches()
    for number, first in zip(count(), remaining):
        files.append(folder / f"{name}-{number:04}.arrow")
        _write_arrow(files[-1], RECORDS, chain([first], islice(remaining, BATCHES_A_FILE - 1)))
    names = pa.array([_short_name(photos.name(row)) for row in rows], pa.large_string())
    contents, spans = contents_of(split, threads, signed and not is_raw), [spans_in(LocalFile(file)) for file in files]
    columns = {"name": names, "xxh3": hashes, "digest": contents.digests}
    columns["file"] = np.repeat(np.arange(len(files), dtype=np.int32), list(map(len, spans)))
    columns["start"], columns["stop"] = np.concatenate(spans).T
    if contents.signatures is not None:
        kind, stored = pa.binary(contents.signatures.itemsize), pa.py_buffer(contents.signatures.tobytes())
        columns["signature"] = pa.Array.from_buffers(kind, len(rows), [None, stored])
    if split.is_multi_label:
        columns["labels"] = pa.array([np.flatnonzero(split.labels[row]) for row in rows], pa.list_(pa.int32()))
    index = pa.record_batch(columns | dict(zip(NUMBERS, numbers.T, strict=True)))
    index_file = folder / f"{name}-index.arrow"
    _write_arrow(index_file, index.schema, iter([index]), "zstd")
    return {
        "files": [file.stat().st_size for file in files],
        "index_xxh3": xxh3_64_hexdigest(index_file.read_bytes()),
        "raw_shape": images.shape[1:] if is_raw else None,  # type: ignore[union-attr]
    }


def _short_name(name: str) -> str:
    """The file and its folder: where the dataset lay is of no use to the pack's reader."""
    return "/".join(Path(name).parts[-2:]).encode(errors="replace").decode()


def _write_arrow(
    path: Path, schema: pa.Schema, batches: Iterator[pa.RecordBatch], compression: str | None = None
) -> None:
    with (
        path.open("wb") as file,
        pa.ipc.new_file(file, schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)
    sync(path)
