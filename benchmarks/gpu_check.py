"""The GPU tests and benchmarks. They need no network, and no data but what they make."""

import os
import subprocess
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent


def has_gpu() -> bool:
    return find_spec("torch") is not None and bool(__import__("torch").cuda.is_available())


def benchmarks(scratch: Path, device: str = "cuda") -> None:
    import timm

    from benchmarks import epoch
    from benchmarks.inputs import Inputs
    from benchmarks.timing import passes, race, race_reported, show
    from cropmill.data.threads import usable_cores

    inputs = Inputs(scratch, scratch, None, usable_cores())
    loaders = {
        name: inputs.load_cifar(f"aug={name}", device=device).train_dataloader()
        for name in ("pad_crop", "trivialaugment")
    }
    show("CIFAR-sized batches, made on the GPU", race({name: passes(loader) for name, loader in loaders.items()}))
    epoch.run(inputs, device, batches=100)

    photos = inputs.copies("many", inputs.originals, 128 * 60)
    words = [
        "data=folder",
        f"data.root='{photos}'",
        "data.batch_size=128",
        "data.val_fraction=0",
        "data.cache=none",
        "optim=sgd",
    ]
    words += ["model.pretrained=false", "data.compile=true", "trainer.max_epochs=2", f"trainer.accelerator={device}"]
    ready = [next(iter(inputs.load(*words).train_dataloader()))] * 30
    for name in "resnet18", "resnet50":
        contenders = {
            "from files": epoch.whole_job([*words, f"model={name}"]),
            "ready-made": epoch.bare_loop(timm.create_model(name), ready, device),
        }
        show(
            f"{name} at 224 px, fed by {inputs.threads} cores",
            race_reported(contenders, 1),
            [("from files", "ready-made", 0.95)],
        )


def main() -> int:
    if not has_gpu():
        print("There is no CUDA GPU here (or no torch: run `make install`), so nothing was checked.")
        return 0
    warnings.simplefilter("ignore")
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        if find_spec("cropmill") is None:  # a machine with the dependencies, and no `make install`
            offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", f"--target={scratch}/site"]
            subprocess.run([sys.executable, "-m", "pip", "install", *offline, REPOSITORY], check=True)
            sys.path.append(f"{scratch}/site")
            os.environ["PYTHONPATH"] = os.pathsep.join(sys.path[1:])
        status = subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu", "-q"], cwd=REPOSITORY).returncode
        benchmarks(Path(scratch))
    return status


if __name__ == "__main__":
    sys.exit(main())
