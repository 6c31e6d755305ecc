"""From shards of either kind to a split."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

import numpy as np

from cropmill.console import tracked
from cropmill.data.labels.columns import LABEL_KEY, SPLIT_COLUMNS, Columns
from cropmill.data.labels.rows import encoded, is_unlabelled, refuse_gaps, rows_of
from cropmill.data.labels.table import Cell, Column, MissingColumnError, Table
from cropmill.data.shards.shard import Shard, ShardedPhotos
from cropmill.data.split import Split
from cropmill.storage.remote import REQUESTS, cache_in_room
from cropmill.storage.stored import StoredFile


@dataclass
class Sharded:
    origin: str
    open_shard: Callable[[StoredFile], Shard]
    columns: Columns
    exif: bool
    multi_label: bool
    disk_cache_gb: float | None

    def split(self, name: str, own: str, files: Sequence[StoredFile], notes: Sequence[str]) -> Split | None:
        """The rows of the split `name` in `files`, which are those of the split `own`."""
        origin = f"{self.origin} ({name})"
        if own == name:
            cache_in_room(files, self.disk_cache_gb)
        pool = ThreadPoolExecutor(REQUESTS if files[0].is_remote else 1)
        try:
            opening = [pool.submit(self.open_shard, file) for file in files[: REQUESTS if own == name else 1]]
            first = opening[0].result()
            titles, columns = self._needed(first, own)
            if own != name and not columns.split:
                return None

            def read(number: int) -> tuple[Shard, list[list[Cell]]]:
                shard = opening[number].result() if number < len(opening) else self.open_shard(files[number])
                return shard, shard.columns(titles)

            opened, parts = zip(
                *tracked(pool.map(read, range(len(files))), len(files), f"Indexing {origin}"), strict=True
            )
            photos, cells = ShardedPhotos(opened, self.exif), [list(chain(*own)) for own in zip(*parts, strict=True)]
            table = Table(origin, titles, lambda: zip(*cells, strict=True), photos.where)
            return self._labelled(name, own, photos, table, columns, first, notes)
        except MissingColumnError as error:
            if own != "test" or error.key != LABEL_KEY:
                raise
            return _unlabelled(origin)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _needed(self, first: Shard, own: str) -> tuple[list[str], Columns]:
        """The titles of the columns to read: all, unless the label's is known by its name."""
        table = Table(first.file.name, first.header, lambda: iter(()), str)
        columns = self.columns._replace(label=self.columns.label or first.usual_label)
        if columns.split is None or own != "train":
            marked = table.place(Column("data.split_column", [SPLIT_COLUMNS])) if own == "train" else None
            columns = columns._replace(split=False if marked is None else table.header[marked])
        places = [table.place(column) for column in (*columns.for_labels, *columns.for_others)]
        if None in places or len(places) == len(table.header):
            return first.header, columns
        titles = [first.header[place] for place in places if place is not None]
        label, others = titles[: len(columns.for_labels)], iter(titles[len(columns.for_labels) :])
        named = {key: next(others) for key in ("group", "split") if getattr(columns, key)}
        return titles, columns._replace(label=label if isinstance(columns.label, list) else label[0], **named)  # type: ignore[arg-type]

    def _labelled(
        self,
        name: str,
        own: str,
        photos: ShardedPhotos,
        table: Table,
        columns: Columns,
        first: Shard,
        notes: Sequence[str],
    ) -> Split | None:
        labels = columns.read(
            table, None, infers=own != "test" or (len(table.header) == 1 and bool(first.classes(table.header[0])))
        )
        rows = [row for row in rows_of(["image"] * len(photos), labels) if (row.split or own) == name]
        if name != own and not rows:
            return None
        if name == "test" and is_unlabelled(rows):
            return _unlabelled(table.origin)
        refuse_gaps(table, rows, self.multi_label)
        found, classes = encoded(rows, first.classes(labels.title))
        places = np.array([row.place for row in rows], np.int64)
        spread = np.zeros((len(photos), *found.shape[1:]), found.dtype)
        spread[places] = found
        return Split(photos, spread, classes, table.origin, [*notes, *labels.notes], places, groups=labels.groups)


def _unlabelled(origin: str) -> Split:
    return Split(
        np.zeros((0, 1, 1), np.uint8), np.zeros(0), [], origin, [f"{origin} has no labels, so it isn't scored"]
    )
