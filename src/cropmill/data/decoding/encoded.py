"""Photos that are stored as image files, wherever those lie."""

import io
from abc import abstractmethod
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError
from xxhash import xxh3_64_intdigest

from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.random import Array
from cropmill.data.decoding import deep, jpeg, pixels
from cropmill.data.decoding.photos import Box, Patch, Photos, Trait, UnreadableError
from cropmill.errors import UserError

MAX_FILE_BYTES = 2 << 30
HEAD = 1 << 13  # holds most JPEG headers
LONG_HEAD = 1 << 20  # holds those with a thumbnail or a colour profile
PNG_END = b"IEND\xaeB`\x82"
HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1", b"ftyphevc")


class EncodedPhotos(Photos):
    """`exif=False` keeps images as they are stored, which is the convention of the standard benchmarks."""

    def __init__(self, count: int, exif: bool) -> None:
        self.policy = PixelPolicy(exif)
        self._sizes = np.zeros((count, 2), np.int32)  # filled as headers are read
        self._orientations = np.ones(count, np.int8)
        self._traits = np.zeros(count, np.uint8)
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

    def traits(self, index: int) -> int:
        self.size(index)
        return int(self._traits[index])

    def adopt(self, policy: PixelPolicy) -> None:
        """Images whose source keeps them as stored stay so."""
        if self.policy.exif and not policy.exif:
            self._sizes[:] = 0
        self.policy = replace(policy, exif=self.policy.exif and policy.exif)

    def fixed_by(self, traits: int, is_converted: bool) -> dict[str, object]:
        """The parts of the policy that a stored copy of an image with these traits can no longer undo."""
        keys = {Trait.TURNED: "exif"} | (
            {Trait.DEEP: "value_range", Trait.TRANSPARENT: "background"} if is_converted else {}
        )
        return {key: getattr(self.policy, key) for trait, key in keys.items() if traits & trait}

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
                    stored, orientation, traits = self._read_header(file)
                # All before the size, which tells other threads that they are known.
                self._lengths[index], self._traits[index] = self.byte_count(index), traits
                self._orientations[index] = orientation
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

    def digest(self, index: int) -> int:
        return xxh3_64_intdigest(self.contents(index))

    def samples(self, index: int) -> deep.Samples:
        """A deep image's values, as stored."""
        try:
            return deep.decode(self.contents(index))
        except Exception as error:
            raise self._unreadable(index, error) from error

    def with_alpha(self, index: int) -> Image.Image:
        """As stored, in 8-bit RGBA."""
        try:
            if self.traits(index) & Trait.DEEP:
                return deep.to_image(self.samples(index), self.policy.value_range).convert("RGBA")
            with pixels.opened(io.BytesIO(self.contents(index))) as image:
                return image.convert("RGBA")
        except Exception as error:
            raise self._unreadable(index, error) from error

    def _read_header(self, file: BinaryIO) -> tuple[tuple[int, int], int, int]:
        """The size as stored, the orientation to apply, and the traits."""
        head = file.read(HEAD)
        header = jpeg.parse(head) or jpeg.parse(head + file.read(LONG_HEAD if head[:2] == b"\xff\xd8" else 0))
        if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit, {MAX_FILE_BYTES >> 30} GiB")
        if not head:
            raise ValueError("it is empty")
        file.seek(0)
        if header:
            pixels.refuse_huge(header.height, header.width)
            size, orientation, traits = header[:2], pixels.orientation_in({"exif": header.exif, "xmp": header.xmp}), 0
        elif head.startswith(deep.TIFF_STARTS) and (tiff := deep.tiff_header(file)):
            return tiff.size, tiff.orientation, Trait.DEEP | Trait.TRANSPARENT * tiff.has_alpha  # always upright
        else:
            size, orientation, traits = _header_by_pillow(io.BufferedReader(file), head)  # type: ignore[type-var]
        if orientation == 1:
            return size, 1, traits
        return size, orientation if self.policy.exif else 1, traits | Trait.TURNED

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
        data = self.contents(index)
        with (
            deep.to_image(deep.decode(data), self.policy.value_range)
            if self.traits(index) & Trait.DEEP
            else pixels.opened(io.BytesIO(data))
        ) as image:
            if (image.height, image.width) != size:
                raise ValueError("it changed while it was in use")
            flat = pixels.to_rgb(image.crop((left, top, right, bottom)), self.policy.background)
            return Patch(pixels.words_of(flat), top, left)

    def _unreadable(self, index: int, error: Exception) -> UserError:
        if isinstance(error, UserError):
            return error
        reason = "it is missing" if isinstance(error, FileNotFoundError) else getattr(error, "strerror", None) or error
        return UnreadableError(self.name(index), str(reason).rstrip(".") or type(error).__name__)


def _header_by_pillow(file: BinaryIO, head: bytes) -> tuple[tuple[int, int], int, int]:
    try:
        with pixels.opened(file) as image:
            traits = Trait.DEEP * deep.is_deep(image, head) | Trait.TRANSPARENT * image.has_transparency_data
            return (image.height, image.width), pixels.orientation_of(image, file), traits
    except UnidentifiedImageError:
        if head[4:12] in HEIF_BRANDS:
            raise ValueError("it is HEIC, which needs `pip install pillow-heif`") from None
        raise ValueError("it is damaged, or isn't JPEG, PNG, WebP, BMP, TIFF, GIF or AVIF") from None
