"""Downsampled ImageNet, and the test sets that share ImageNet's classes."""

from dataclasses import replace
from pathlib import Path

from cropmill.data.sources.cifar import read_batches
from cropmill.data.sources.listing import class_folders
from cropmill.data.sources.wordnet import devkit_order, labelled_by, sorted_ids
from cropmill.data.split import Split
from cropmill.errors import UserError, closest
from cropmill.storage.download import Remote, fetch_folder

V2_HOST = "https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/main"
V2_SHA256 = {
    "matched-frequency": "f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c",
    "threshold0.7": "32142bfe998f9cfa4141be691f6a80eeb1e27b24bd532a668eb08c26d98897a2",
    "top-images": "85e4ace30f3f0d660152062254b8759dda66267b27f7ec0fd8d5768f1073a04b",
}
HENDRYCKS_SHA256 = {
    "imagenet-a": "3bb3632277e6ba6392ea64c02ddbf4dd2266c9caffd6bc09c9656d28f012589e",
    "imagenet-r": "18c6bf493b39a0d975d48e587437f562caab9c52ae6327dcfa9dd8eb54aa1b52",
}


def imagenet32(root: Path, split: str) -> Split | None:
    """Chrabaszcz et al., 2017. Its labels start at 1, in the devkit's order."""
    if split == "val":
        return None
    part, stems = (
        ("train", [f"train_data_batch_{n}" for n in range(1, 11)]) if split == "train" else ("val", ["val_data"])
    )
    folders = [
        base / own
        for base in (root / "imagenet32", root)
        for own in ("", f"Imagenet32_{part}", f"Imagenet32_{part}_npz")
    ]
    paths = []
    for stem in stems:
        path = next((p for folder in folders for end in ("", ".npz") if (p := folder / f"{stem}{end}").is_file()), None)
        if path is None:
            raise UserError(
                f"{stem} isn't in {folders[0].absolute()}, and ImageNet's licence allows no automatic download. "
                f"Unzip Imagenet32_{part}.zip, from image-net.org, there, or set data.root."
            )
        paths.append(path)
    images, labels = read_batches(paths, "labels")
    return Split(images, labels - 1, devkit_order(), str(paths[0].parent)).relabelled(sorted_ids())


def imagenet_v2(root: Path, split: str, mirror: str | None, variant: str = "matched-frequency") -> Split | None:
    """Recht et al., 2019. Its folders are named by the index of the class."""
    name = {"topimages": "top-images"}.get(variant, variant)
    if name not in V2_SHA256:
        raise UserError(f"ImageNetV2 has no data.variant '{variant}'{closest(variant, V2_SHA256)}.")
    if split != "test":
        return None
    remote = Remote(f"{V2_HOST}/imagenetv2-{name}.tar.gz", f"sha256:{V2_SHA256[name]}")
    found = class_folders(fetch_folder(remote, root, f"imagenetv2-{name}-format-val", mirror), exif=False)
    ids = {str(index): name for index, name in enumerate(sorted_ids())}
    return labelled_by(sorted_ids(), replace(found, classes=[ids.get(name, name) for name in found.classes]))


def imagenet_a(root: Path, split: str, mirror: str | None) -> Split | None:
    """Hendrycks et al., 2021: natural adversarial examples of 200 classes."""
    return _two_hundred("imagenet-a", root, mirror) if split == "test" else None


def imagenet_r(root: Path, split: str, mirror: str | None) -> Split | None:
    """Hendrycks et al., 2021: renditions of 200 classes."""
    return _two_hundred("imagenet-r", root, mirror) if split == "test" else None


def _two_hundred(name: str, root: Path, mirror: str | None) -> Split:
    from importlib.resources import files

    remote = Remote(f"https://people.eecs.berkeley.edu/~hendrycks/{name}.tar", f"sha256:{HENDRYCKS_SHA256[name]}")
    ids = files("timm.data").joinpath(f"_info/{name.replace('-', '_')}_synsets.txt").read_text().split()
    return labelled_by(sorted(ids), class_folders(fetch_folder(remote, root, name, mirror), exif=False))
