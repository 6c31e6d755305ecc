"""Parquet files and WebDataset's tar files: on a disk, at a URL, or in a repository of Hugging Face's hub."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from cropmill.arguments import NonNegative
from cropmill.console import tracked
from cropmill.data.globs import Globs
from cropmill.data.labels.columns import Columns, LabelColumn, SplitColumn
from cropmill.data.shards import parquet, tar
from cropmill.data.shards.names import shards_by_split
from cropmill.data.shards.shard import Shard
from cropmill.data.shards.splits import Sharded
from cropmill.data.split import Split
from cropmill.errors import UserError, some
from cropmill.storage.hub import Repository
from cropmill.storage.places import Place
from cropmill.storage.stored import StoredFile

SUFFIXES = {"parquet": parquet.SUFFIXES, "tar": tar.SUFFIXES}
CLASS_NAMES = "classnames.txt"  # beside tar shards: line n names the class n


def shards(
    root: Path | str,
    split: str,
    place: Place,
    exif: bool = True,
    multi_label: bool = False,
    globs: Globs | None = None,
    mirror: str | None = None,
    format: Literal["parquet", "tar"] | None = None,
    name: str | None = None,
    revision: str | None = None,
    image_column: str | None = None,
    label_column: LabelColumn = None,
    split_column: SplitColumn = None,
    group_column: str | None = None,
    disk_cache_gb: NonNegative | None = None,
) -> Split | None:
    """A repository's `name` takes the place of `root`. Only the shards of the split that is read are downloaded."""
    if isinstance(root, Path) and not (name or root.exists() or set("*{") & set(str(root))):
        raise UserError(f"data.root is {root}, which doesn't exist. Set it to the shards' folder, or to one of them.")
    files: Mapping[str, StoredFile] = Repository(name, revision, mirror) if name else place.files
    origin = name or str(root)
    kind: str | None = format or next(
        (own for own, ends in SUFFIXES.items() if any(path.endswith(ends) for path in files)), None
    )
    if kind is None:
        raise UserError(
            f"{origin} has no Parquet files or tar shards, only {some(sorted(files))}. Try the hub's own conversion, "
            "with data.revision=refs/convert/parquet, or download it and use data=folder."
        )
    paths, notes = shards_by_split(files, SUFFIXES[kind], globs, origin)
    opener = _opener(kind, files, image_column, disk_cache_gb)
    columns = Columns(None, label_column, split_column, group_column)
    reader = Sharded(origin, opener, columns, exif, multi_label, disk_cache_gb)
    own = (
        split if split in paths else "train" if list(paths) == ["train"] else None
    )  # which may have a column of splits
    if own is None:
        return None
    wanted = tracked(paths[own], len(paths[own]), f"Downloading {name}") if name else paths[own]
    return reader.split(split, own, [files[path] for path in wanted], notes)


def _opener(
    kind: str, files: Mapping[str, StoredFile], image_column: str | None, gigabytes: float | None
) -> Callable[[StoredFile], Shard]:
    if kind == "parquet":
        return lambda file: parquet.ParquetShard(file, image_column, gigabytes)
    listed = files.get(CLASS_NAMES)
    classes = listed.read(0, 1 << 26).decode("utf-8-sig", "replace").strip().splitlines() if listed else []
    return lambda file: tar.TarShard(file, image_column, classes, gigabytes)
