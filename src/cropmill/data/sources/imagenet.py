"""ImageNet-1k (Russakovsky et al., 2015) in the layouts that people have. Its official val is our test split."""

import io
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

import numpy as np

from cropmill.data.decoding.files import Files
from cropmill.data.decoding.photos import Photos
from cropmill.data.decoding.stored import ArchiveMembers
from cropmill.data.labels.table import Column
from cropmill.data.labels.text import read_table
from cropmill.data.sources.listing import Walk, class_folders
from cropmill.data.sources.reading import reading
from cropmill.data.sources.wordnet import devkit_order, labelled_by, sorted_ids
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.storage.stored import LocalFile

DEVKIT = "ILSVRC2012_devkit_t12"
TRUTH = "ILSVRC2012_validation_ground_truth.txt"
MAX_DEVKIT_FILE = 64 << 20


def imagenet(root: Path, split: str) -> Split | None:
    if split == "val":
        return None
    found = {name: _locate(root, name) for name in ("train", "val")}
    if not any(found.values()):
        raise UserError(
            f"ImageNet isn't in {root.absolute()}, and its licence allows no "
            "automatic download. Put train/ and val/, or "
            f"ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and {DEVKIT}.tar.gz from image-net.org, in "
            f"{root.absolute() / 'imagenet'}, or set data.root."
        )
    path = found["train" if split == "train" else "val"]
    if path is None:
        return None
    photos: Photos
    if path.is_file():
        names, spans = zip(*_members(path), strict=True)
        photos = ArchiveMembers(LocalFile(path), names, np.array(spans), exif=False)
    elif in_folders := class_folders(path, exif=False):
        if split == "test" and (loose := Walk().entries(path)[0]):
            raise UserError(f"{path} is only partly sorted into class folders: {min(loose)} isn't. Finish, or undo it.")
        return labelled_by(sorted_ids(), in_folders)
    else:
        names = tuple(sorted(Walk().entries(path)[0]))
        photos = Files(path, names, exif=False)
    ids = [PurePath(name).name.split("_")[0] for name in names] if split == "train" else _val_ids(path, names)
    classes, labels = np.unique(ids, return_inverse=True)
    return labelled_by(sorted_ids(), Split(photos, labels, classes.tolist(), str(path)))


def _locate(root: Path, name: str) -> Path | None:
    bases = [
        base / inner for base in (root / "imagenet", root) for inner in ("", "ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")
    ]
    places = (base / own for own in (name, f"ILSVRC2012_img_{name}", f"ILSVRC2012_img_{name}.tar") for base in bases)
    return next((place for place in places if place.exists()), None)


def _members(archive: Path) -> list[tuple[str, tuple[int, int]]]:
    """The name, offset and length of each image. The training archive holds an archive for each class."""

    def within(tar: tarfile.TarFile, start: int, depth: int) -> Iterator[tuple[str, tuple[int, int]]]:
        for member in tar:
            if member.isfile() and member.name.endswith(".tar") and not depth:
                with tarfile.open(fileobj=tar.extractfile(member), mode="r:") as inner:
                    yield from within(inner, start + member.offset_data, depth + 1)
            elif member.isfile() and member.name.lower().endswith(".jpeg") and PurePath(member.name).name[0] != ".":
                yield member.name, (start + member.offset_data, member.size)

    with reading(archive, "an official ImageNet archive"), tarfile.open(archive, "r:") as tar:
        members = sorted(within(tar, 0, 0))
        if not members or tar.offset >= archive.stat().st_size:  # a whole archive ends with empty blocks
            raise ValueError("it is cut short, or holds no images")
        return members


def _val_ids(path: Path, names: Sequence[str]) -> list[str]:
    """The class of each image in a flat val folder or archive."""
    truth = next((found for folder in path.absolute().parents[:4] if (found := _truth_in(folder))), None)
    if truth is None and names:
        raise UserError(
            f"the images in {path} have no labels. Put {DEVKIT}.tar.gz or LOC_val_solution.csv in {path.parent}."
        )
    try:
        return [(truth or {})[PurePath(name).stem] for name in names]
    except KeyError as error:
        raise UserError(f"{path} has the image {error}, which isn't in the list of labels. Remove it.") from None


def _truth_in(folder: Path) -> dict[str, str] | None:
    if (solution := folder / "LOC_val_solution.csv").exists():
        table, place = read_table(solution, [Column("data.root", [["ImageId"]])])
        return {str(row[place]): str(row[place - 1]).partition(" ")[0] for row in table.rows()}
    if (archive := folder / f"{DEVKIT}.tar.gz").exists():
        with reading(archive, "the ImageNet devkit"), tarfile.open(archive) as tar:
            wanted = (m for m in tar if PurePath(m.name).name in (TRUTH, "meta.mat") and m.size < MAX_DEVKIT_FILE)
            files = {PurePath(m.name).name: file.read() for m in wanted if (file := tar.extractfile(m))}
            return _devkit_truth(files[TRUTH], files.get("meta.mat"))
    for truth in sorted(folder.glob("*devkit*/data/*validation_ground_truth.txt")):
        with reading(truth, "the ImageNet devkit"):
            meta = truth.with_name("meta.mat")
            return _devkit_truth(truth.read_bytes(), meta.read_bytes() if meta.exists() else None)
    return None


def _devkit_truth(truth: bytes, meta: bytes | None) -> dict[str, str]:
    """Line n holds the label of validation image n. The 2012 devkit says what the labels mean; later ones agree."""
    from scipy.io import loadmat

    ids = dict(enumerate(devkit_order(), 1))
    if meta:
        synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        ids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    return {f"ILSVRC2012_val_{number:08}": ids[int(label)] for number, label in enumerate(truth.split(), 1)}
