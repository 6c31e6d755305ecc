"""Finding the images in folders, among the clutter that real folders have."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cropmill.data.decoding.files import Files
from cropmill.data.split import Split, class_name, composed
from cropmill.errors import UserError, some

# Some of these can't be decoded. They are listed all the same, so that they are reported and not lost.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".jpe", ".jfif", ".ppm", ".pgm", ".pbm", ".pnm",
    ".avif", ".jp2", ".heic", ".heif", ".jxl", ".svg", ".psd", ".tga", ".exr", ".dcm", ".dng", ".cr2", ".cr3", ".nef",
    ".arw", ".orf", ".raf", ".rw2",
)  # fmt: skip
SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
SYSTEM_NAMES = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "thumbs.db",
}
OUR_FILES = (("config.yaml", "log.txt"), ("multirun.yaml",), ("pack.json",))
OUR_FOLDERS = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_(preview|inspect|sweep)_[0-9a-f]{4}")
FEW_IMAGES = 100
MASK_WORDS = "masks?|segs?|segmentations?|segmented|gt|ground.?truth|trimaps?|anno(?:tations?)?|labels?"
STORAGE = re.compile(r"(?i)(.*[^a-z])?(images?|imgs?|parts?|shards?|batch|chunks?|data)([^a-z]*\d.*)?")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_NAMES


def is_our_output(folder: Path) -> bool:
    """A run, a sweep, a pack or the like, or the outputs/ that holds them. Their pictures are no part of a dataset."""
    if folder.name == "outputs":
        return folder.absolute() == Path.cwd() / "outputs" or any(map(is_our_output, folder.iterdir()))
    return bool(OUR_FOLDERS.fullmatch(folder.name)) or any(
        all((folder / name).exists() for name in names) for names in OUR_FILES
    )


def subfolders(folder: Path, among_images: bool = False) -> list[str]:
    """Their names. Unless `among_images`, a folder that turns out to be full of images has none."""
    names, images = [], 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            images += entry.name.lower().endswith(IMAGE_SUFFIXES)
            if images > FEW_IMAGES and not among_images:
                return []
            if entry.is_dir() and not is_hidden(entry.name) and not is_our_output(Path(entry.path)):
                names.append(entry.name)
    return sorted(names)


def has_class_folders(folder: Path) -> bool:
    """Several folders that aren't all named as images_001 and part2 are."""
    names = subfolders(folder)
    stems = {re.sub(r"\d+", "", name) for name in names}
    return len(names) > 1 and not (len(stems) == 1 and all(map(STORAGE.fullmatch, names)))


def _holds_image(path: str) -> bool:
    """For a file whose name doesn't say."""
    with Path(path).open("rb") as file:
        head = file.read(16)
    is_bmp = head[:2] == b"BM" and head[6:10] == bytes(4)
    return is_bmp or head.startswith(SIGNATURES) or head[8:12] in (b"WEBP", b"heic", b"avif")


@dataclass
class Walk:
    """Lists folders, and remembers what it passed over."""

    clutter: list[str] = field(default_factory=list)

    def entries(self, folder: str | Path) -> tuple[list[str], list[str]]:
        """The names of the images, and of the folders, directly in `folder`."""
        images, folders = list[str](), list[str]()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    if name[0] != "." and name.lower().endswith(IMAGE_SUFFIXES) and not entry.is_dir():
                        images.append(name)
                    elif is_hidden(name):
                        self.clutter.append(name)
                    elif entry.is_dir():
                        (self.clutter if is_our_output(Path(entry.path)) else folders).append(name)
                    elif entry.is_file() and _holds_image(entry.path):
                        images.append(name)
                    elif entry.is_symlink() and not entry.is_file():
                        raise UserError(f"{entry.path} is a link to nothing. Mend or remove it.")
                    else:
                        self.clutter.append(name)
        except OSError as error:
            raise UserError(f"cannot list {error.filename}: {error.strerror}. Check data.root.") from error
        return images, sorted(folders)

    def images_under(self, folder: Path, above: frozenset[Path] = frozenset()) -> list[str]:
        """Paths relative to `folder`, at any depth. A link back to a folder above is not followed."""
        images, folders = self.entries(folder)
        above |= {folder.resolve(), *folder.resolve().parents} if folders else set()
        for name in folders:
            if (folder / name).resolve() in above:
                self.clutter.append(name)
            else:
                images += [f"{name}/{path}" for path in self.images_under(folder / name, above)]
        return images

    def notes(self, origin: object) -> list[str]:
        if not self.clutter:
            return []
        return [
            f"{origin}: skipped {len(self.clutter):,} hidden or non-image item(s): {some(sorted(set(self.clutter)))}"
        ]


def by_file_name(paths: list[str]) -> list[str]:
    """Sorted so that neither subfolders nor a file system's spelling of accents change the order."""
    joined = "".join(paths)
    if joined.isascii() and "/" not in joined:
        return sorted(paths)
    return sorted(paths, key=lambda path: (composed(path.rpartition("/")[2]), composed(path), path))


def class_folders(folder: Path, exif: bool = True, keeps: Callable[[str], bool] | None = None) -> Split:
    """Each folder in `folder` that holds images is a class. `keeps` chooses among the paths within a class's folder."""
    walk = Walk()
    loose, folders = walk.entries(folder)
    spellings = defaultdict(list)
    for name in folders:
        spellings[class_name(name)].append(name)
    counts: dict[str, int] = {}
    listings, empty = [], []
    for name in sorted(spellings):
        first, *others = spellings[name]
        paths, *more = (list(filter(keeps, walk.images_under(folder / own))) for own in spellings[name])
        paths += [f"../{other}/{path}" for other, own in zip(others, more, strict=True) for path in own]
        if paths:
            counts[name] = len(paths)
            listings.append(f"{first}/" + f"\0{first}/".join(by_file_name(paths)))
        else:
            empty.append(name)
    notes = walk.notes(folder)
    if empty:
        notes.append(f"{folder}: skipped {len(empty):,} folder(s) with no images: {some(empty)}")
    if loose:
        notes.append(f"{folder}: skipped {len(loose):,} image(s) that lie in no class's folder: {some(sorted(loose))}")
    labels = np.repeat(np.arange(len(counts)), list(counts.values()))
    return Split(Files(folder, listings, exif), labels, list(counts), f"{folder}{os.sep}", notes)


def one_of(folder: Path, present: Sequence[str], names: Sequence[str]) -> Path | None:
    """The entry of `folder` that has one of `names`, in any letter case."""
    found = sorted(name for name in present if name.lower() in names)
    if len(found) > 1:
        raise UserError(
            f"{folder} has both '{found[0]}' and '{found[1]}', which mean the same. Merge them, or remove one."
        )
    return folder / found[0] if found else None
