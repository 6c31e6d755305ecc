import argparse
import os
import platform
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import torch
from huggingface_hub.constants import HF_HOME

from benchmarks.inputs import Inputs

USUAL = ("loaders", "shards", "augmenters", "presets", "epoch", "studies", "transfer", "suspects", "int8")
OTHERS = ("threads", "indexing", "copies", "predict", "commands", "accuracy", "kills")
OTHERS += ("headline", "speedrun", "feeding", "exactness")  # these are meant for a GPU


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument(
        "names", nargs="*", metavar="name", help=f"by default {', '.join(USUAL)}; also {', '.join(OTHERS)}"
    )
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("CROPMILL_DATA", "data"), help="holds CIFAR-10 and ImageNet"
    )
    parser.add_argument("--photos", type=Path, help="any folder of JPEGs, in place of ImageNet's")
    parser.add_argument("--threads", type=int, default=2, help="threads or workers, for every contender")
    parser.add_argument("--only", default="", help="run only the tables or presets whose names hold this")
    parser.add_argument("--epochs", type=int, help="for a shorter `headline`, `exactness` or `studies`")
    parser.add_argument("--seeds", type=int, default=3, help="for `transfer`, `suspects` and `accuracy`")
    args = parser.parse_args()
    for name in set(args.names) - {*USUAL, *OTHERS}:
        parser.error(f"there is no benchmark '{name}'")
    warnings.simplefilter("ignore")
    torch.set_num_threads(args.threads)
    print(
        f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, "
        f"{args.threads} threads, torch {torch.__version__}"
        + (f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else "")
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HF_HOME"] = HF_HOME  # which would move with the next
        os.environ["XDG_CACHE_HOME"] = scratch  # so that each file is new to cropmill
        inputs = Inputs(Path(scratch), args.data, args.photos, args.threads, args.only, args.epochs, args.seeds)
        for name in args.names or USUAL:
            import_module(f"benchmarks.{name}").run(inputs)


main()
