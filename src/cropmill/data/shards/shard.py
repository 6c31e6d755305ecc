"""What the two kinds of shard have in common."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xxhash import xxh3_64_hexdigest

from cropmill.data.decoding.files import Names
from cropmill.data.decoding.photos import UnreadableError
from cropmill.data.decoding.stored import StoredPhotos
from cropmill.data.labels.table import Cell
from cropmill.data.split import class_name
from cropmill.errors import UserError
from cropmill.storage.stored import StoredFile


class Shard(ABC):
    file: StoredFile
    names: Names  # of its samples
    header: list[str]  # what is stored beside each image
    layout: bytes  # changes with nearly any change to the file, and is the same for its copies
    usual_label: str | None = None  # the column that the format has for it

    @abstractmethod
    def columns(self, titles: Sequence[str]) -> list[list[Cell]]:
        """Asked once. A column that this shard lacks is empty."""

    @abstractmethod
    def load(self, row: int) -> bytes | None:
        """Any thread may call this. None if the sample has no image."""

    @abstractmethod
    def where(self, row: int) -> str: ...

    def classes(self, title: str) -> list[str]:
        """Those that the file declares for a column, in their order."""
        return []


def distinct(names: Sequence[str]) -> list[str]:
    """A class's name that is there twice, as two of ImageNet's are, gets its number."""
    counts = Counter(map(class_name, names))
    return [f"{name} ({number})" if counts[class_name(name)] > 1 else name for number, name in enumerate(names)]


@contextmanager
def parsing(file: StoredFile, kind: str) -> Iterator[None]:
    """Turns whatever a parser raises into a line that names the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if file.read(0, 23) == b"version https://git-lfs":
            raise UserError(f"{file.name} is only a pointer of Git LFS. Run `git lfs pull`, or use data=hf.") from None
        raise UserError(
            f"{file.name} is cut short or damaged, or isn't {kind}. Replace it with a fresh copy."
        ) from error


class ShardedPhotos(StoredPhotos):
    are_shards = True

    def __init__(self, shards: Sequence[Shard], exif: bool) -> None:
        super().__init__([shard.file for shard in shards], [len(shard.names) for shard in shards], exif)
        self._shards, self.encoding = shards, xxh3_64_hexdigest(b"".join(shard.layout for shard in shards))

    def name(self, index: int) -> str:
        number, row = self.place_of(index)
        return f"{self._files[number].name}/{self._shards[number].names[row]}"

    def where(self, index: int) -> str:
        number, row = self.place_of(index)
        return self._shards[number].where(row)

    def load(self, index: int) -> bytes:
        number, row = self.place_of(index)
        if (data := self._shards[number].load(row)) is None:
            raise UnreadableError(self.name(index), "the shard holds no image for it")
        return data
