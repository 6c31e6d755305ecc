"""From storage to normalised batches, against torchvision, DALI, FFCV and SPDL."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from benchmarks import fast_loaders
from benchmarks.inputs import Inputs
from benchmarks.reference import torchvision_loader, torchvision_v2_loader
from benchmarks.timing import Epoch, passes, race, show
from cropmill.console import say
from cropmill.data.pack.writing import write_pack
from cropmill.training.datamodule import ImageData


def run(inputs: Inputs) -> None:
    for table in cifar, photos, camera:
        if inputs.only in table.__name__:
            table(inputs)


def _torchvision(data: ImageData) -> dict[str, Epoch]:
    return {"torchvision": passes(torchvision_loader(data)), "torchvision v2": passes(torchvision_v2_loader(data))}


def _has(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def cifar(inputs: Inputs) -> None:
    data = inputs.load_cifar("aug=pad_crop")
    contenders = {
        "cropmill": passes(data.train_dataloader(), times=10),
        "cropmill, no compiler": passes(
            inputs.load_cifar("aug=pad_crop", "data.compile=false").train_dataloader(), times=3
        ),
        **_torchvision(inputs.load_cifar("aug=pad_crop", "data.stride=3")),
    }
    if _has("ffcv"):
        contenders["FFCV"] = fast_loaders.ffcv(data, inputs.scratch / "cifar.beton", times=3)
    show(
        "CIFAR-10, pad_crop, batches of 128",
        race(contenders),
        [("cropmill", "torchvision", 30), ("cropmill", "FFCV", 4)],
    )


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def photos(inputs: Inputs) -> None:
    data = inputs.load_photos()
    contenders = {"files": passes(data.train_dataloader())}
    for name, limits in ("pack", (None, None)), ("pack 500/90", (500, 90)):
        root = inputs.scratch / name.replace("/", "-")
        write_pack(data.dataset, root, inputs.packed_settings, *limits, inputs.threads)
        say(f"{name}: {_bytes_in(root) / _bytes_in(inputs.photos):.3f} times the size of its source")
        contenders[name] = passes(
            inputs.load("data=pack", f"data.root='{root}'", "data.batch_size=64").train_dataloader()
        )
    contenders["RAM cache"] = passes(inputs.load_photos("data.cache=ram").train_dataloader(), times=3)
    contenders |= _torchvision(data)
    if _has("nvidia.dali"):
        contenders["DALI"] = fast_loaders.dali(data, inputs.photos)
    if _has("ffcv"):
        as_jpeg = {"write_mode": "jpg", "max_resolution": 500, "jpeg_quality": 90}
        contenders["FFCV 500/90"] = fast_loaders.ffcv(data, inputs.scratch / "jpeg.beton", **as_jpeg)
        contenders["FFCV raw"] = fast_loaders.ffcv(data, inputs.scratch / "raw.beton", write_mode="raw")
    if _has("spdl"):
        with suppress(RuntimeError):  # FFmpeg's libraries are missing
            contenders["SPDL"] = fast_loaders.spdl(data)
    targets = [
        ("files", "torchvision", 2.2),
        ("files", "DALI", 1.5),
        ("pack", "DALI", 2),
        ("pack 500/90", "FFCV 500/90", 2),
        ("RAM cache", "FFCV raw", 2),
    ]
    show("Photos, resized_crop to 224 px, batches of 64", race(contenders), targets)


def camera(inputs: Inputs) -> None:
    data = inputs.load("data=folder", f"data.root='{inputs.camera_photos}'", "data.batch_size=8")
    contenders = {"files": passes(data.train_dataloader()), **_torchvision(data)}
    if _has("nvidia.dali"):
        contenders["DALI"] = fast_loaders.dali(data, inputs.camera_photos)
    show("12-megapixel photos, resized_crop to 224 px, batches of 8", race(contenders), [("files", "torchvision", 3)])
