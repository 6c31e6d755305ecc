"""`cropmill predict` from an int8 export against the same from its checkpoint: whole commands, by default settings."""

import csv
import subprocess
import sys
from pathlib import Path

from benchmarks.inputs import Inputs
from benchmarks.timing import run_python, show
from cropmill.console import say

COUNT = 5000
# How each is trained, and its target.
NETWORKS = {
    "ResNet-18": (["data=folder", "trainer.max_epochs=2"], 2),
    "DINOv2 ViT-S/14": (["experiment=probe"], None),
}


def run(inputs: Inputs) -> None:
    root = inputs.data / "clothing"
    if not root.is_dir():
        raise SystemExit(f"There is no {root}. Give --data the folder that holds the clothing dataset.")
    photos = inputs.copies("int8", sorted(root.rglob("*.jpg")), COUNT)
    for number, (name, (words, target)) in enumerate(NETWORKS.items()):
        if inputs.only in name:
            folder = inputs.scratch / f"int8_{number}"
            shorter = [f"trainer.max_epochs={inputs.epochs}"] if inputs.epochs and target else []
            train = ["train", *words, *shorter, f"data.root={root}", "logger=csv", "test.enabled=false"]
            run_python(["-m", "cropmill", *train, f"hydra.run.dir={folder}"])
            compare(name, folder, photos, target)


def compare(name: str, folder: Path, photos: Path, target: float | None) -> None:
    say(f"\nExporting {name}")
    model = folder / "model.onnx"
    export = ["export", f"ckpt={folder}", "int8=true", f"output={model}"]
    if subprocess.run([sys.executable, "-m", "cropmill", *export]).returncode:
        say("  It wasn't kept, so there is nothing to time: MISSED")
        return
    rates, labels = {}, []
    for kind, ckpt in ("checkpoint", folder), ("int8", model):
        output = folder / f"{kind}.csv"
        predict = ["predict", f"ckpt={ckpt}", f"input={photos}", f"output={output}", "trainer.accelerator=cpu"]
        seconds, _ = run_python(["-m", "cropmill", *predict])
        labels.append([row["label"] for row in csv.DictReader(output.open())])
        rates[kind] = len(labels[-1]) / seconds
    show(f"Labelling {len(labels[0]):,} photos with {name}", rates, [("int8", "checkpoint", target)] if target else [])
    if not target:
        say(f"  int8 / checkpoint: {rates['int8'] / rates['checkpoint']:.2f}x")
    say(f"  The labels agree on {sum(ours == theirs for ours, theirs in zip(*labels, strict=True)):,}.")
