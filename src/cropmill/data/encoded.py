"""Photos that are stored as image files, wherever those lie."""

import hashlib
import io
from abc import abstractmethod
from typing import BinaryIO

import numpy as np
from PIL import UnidentifiedImageError

from cropmill.augment.random import Array
from cropmill.data import jpeg, pixels
from cropmill.data.photos import Box, Patch, Photos, UnreadableError

MAX_FILE_BYTES = 2 << 30
HEAD = 1 << 13  # holds most JPEG headers
LONG_HEAD = 1 << 20  # holds those with a thumbnail or a colour profile
PNG_END = b"IEND\xaeB`\x82"
HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1", b"ftyphevc")


class EncodedPhotos(Photos):
    """`exif=False` keeps images as they are stored, which is the convention of the standard benchmarks."""

    def __init__(self, count: int, exif: bool) -> None:
        self.exif = exif
        self._sizes = np.zeros((count, 2), np.int32)  # filled as headers are read
        self._orientations = np.ones(count, np.int8)
        self._lengths = np.zeros(count, np.uint32)

    @abstractmethod
    def open(self, index: int) -> BinaryIO: ...

    @abstractmethod
    def byte_count(self, index: int) -> int: ...

    def __len__(self) -> int:
        return len(self._sizes)

    def holds_files(self, index: int) -> bool:
        """Whether `contents` is an image file as its author saved it."""
        return True

    def orientation(self, index: int) -> int:
        self.size(index)
        return int(self._orientations[index])

    def contents(self, index: int) -> bytes:
        try:
            with self.open(index) as file:
                return file.read()
        except OSError as error:
            raise self._unreadable(index, error) from error

    def size(self, index: int) -> tuple[int, int]:
        height, width = self._sizes[index].tolist()
        if not height:
            try:
                with self.open(index) as file:
                    stored, orientation = self._read_header(file)
                self._lengths[index] = self.byte_count(index)
                self._orientations[index] = (
                    orientation  # before the size, which tells other threads that both are known
                )
                height, width = self._sizes[index] = pixels.turned(stored, orientation)
            except Exception as error:  # damaged files make decoders raise nearly anything
                raise self._unreadable(index, error) from error
        return height, width

    def known_sizes(self, indices: Array) -> Array | None:
        sizes = self._sizes[indices].astype(np.int64)
        return sizes if sizes.all() else None

    def read(self, index: int, box: Box, shrink: int = 1) -> Patch:
        """What the fast path doubts goes to Pillow, so Pillow alone decides what is too damaged to read."""
        orientation = self.orientation(index)
        stored = pixels.turned(self.size(index), orientation)
        box = pixels.stored_box(box, stored, orientation)
        try:
            patch = self._decode_fast(index, stored, box, shrink) or self._decode_any(index, stored, box)
        except Exception as error:
            raise self._unreadable(index, error) from error
        return pixels.upright(patch, stored, orientation)

    def check(self, index: int) -> None:
        """Read the header and the last bytes. Only a file that may have been cut short is decoded."""
        self.size(index)
        with self.open(index) as file:
            file.seek(max(file.seek(0, io.SEEK_END) - len(PNG_END), 0))
            if file.read().endswith((jpeg.END, PNG_END)):
                return
        data = self.contents(index)
        header = jpeg.parse(data)
        if not (header and data.find(jpeg.END, header.scan_at) > 0):  # phones append videos and depth maps
            self.whole(index)

    def identity(self, index: int, depth: int) -> object:
        try:
            if depth == 0:
                return self.byte_count(index)
            with self.open(index) as file:
                if depth == 1:
                    file.seek(self.byte_count(index) // 2)
                    return file.read(32)
                return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
        except OSError as error:
            raise self._unreadable(index, error) from error

    def _read_header(self, file: BinaryIO) -> tuple[tuple[int, int], int]:
        """The size as stored, and the orientation."""
        head = file.read(HEAD)
        header = jpeg.parse(head) or jpeg.parse(head + file.read(LONG_HEAD if head[:2] == b"\xff\xd8" else 0))
        if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit, {MAX_FILE_BYTES >> 30} GiB")
        if header:
            pixels.refuse_huge(header.height, header.width)
            return header[:2], pixels.orientation_in(header.exif) if self.exif else 1
        if not head:
            raise ValueError("it is empty")
        file.seek(0)
        try:
            with pixels.opened(io.BufferedReader(file)) as image:  # type: ignore[type-var]
                return (image.height, image.width), pixels.orientation_of(image) if self.exif else 1
        except UnidentifiedImageError:
            if head[4:12] in HEIF_BRANDS:
                raise ValueError("it is HEIC, which needs `pip install pillow-heif`") from None
            raise ValueError("it is damaged, or isn't JPEG, PNG, WebP, BMP, TIFF, GIF or AVIF") from None

    def _borrow(self, index: int) -> memoryview:
        """A file's bytes, in a buffer that this thread uses again."""
        buffer = jpeg.scratch("file", int(self._lengths[index]) // 4 + 1).data.cast("B")
        with self.open(index) as file:
            return buffer[: file.readinto(buffer)]  # type: ignore[attr-defined]

    def _decode_fast(self, index: int, size: tuple[int, int], box: Box, shrink: int) -> Patch | None:
        header = jpeg.parse(data := self._borrow(index))
        words = jpeg.decode_down_to(data, header, box[2], shrink) if header and header[:2] == size else None
        return None if words is None else Patch(words, 0, 0, shrink)

    def _decode_any(self, index: int, size: tuple[int, int], box: Box) -> Patch:
        top, left, bottom, right = box
        with self.open(index) as file, pixels.opened(io.BytesIO(file.read())) as image:
            if (image.height, image.width) != size:
                raise ValueError("it changed while it was in use")
            return Patch(pixels.words_of(pixels.to_rgb(image.crop((left, top, right, bottom)))), top, left)

    def _unreadable(self, index: int, error: Exception) -> UnreadableError:
        reason = "it is missing" if isinstance(error, FileNotFoundError) else getattr(error, "strerror", None) or error
        return UnreadableError(self.name(index), str(reason).rstrip(".") or type(error).__name__)
