"""Time to accuracy on CIFAR-10: `cifar10_quick` over three seeds, against ResNet-20 with one-cycle SGD for 8 epochs."""

from pathlib import Path
from statistics import mean

from benchmarks.inputs import Inputs
from benchmarks.timing import run_python
from cropmill.console import percent, say, table
from cropmill.reports.charts import Series, line_chart
from cropmill.reports.render import write_page
from cropmill.runs.folder import RunFolder
from cropmill.runs.history import read_history
from cropmill.training.devices import native_precision

# With the quick recipe's training images, and like it in the device's own precision.
BASELINE = "data=cifar10 data.val_fraction=0.04 optim.schedule=one_cycle optim.label_smoothing=0 trainer.max_epochs=8"
PLOT = Path("outputs/time_to_accuracy.html")


def run(inputs: Inputs) -> None:
    jobs = {"baseline": BASELINE} | {
        f"cifar10_quick, seed {n}": f"experiment=cifar10_quick seed={n}" for n in range(inputs.seeds)
    }
    results, curves = {}, []
    for number, (name, words) in enumerate(jobs.items()):
        folder = RunFolder(inputs.scratch / f"accuracy{number}")
        where = [f"data.root={inputs.cifar}", f"hydra.run.dir={folder.path}", "logger=csv", "trainer.accelerator=cpu"]
        whole, _ = run_python(["-m", "cropmill", "train", *words.split(), *where])
        results[name] = folder.result["test"]["top1"], folder.result["train_seconds"], whole
        curves.append(Series.of(name, read_history(folder.metrics), "seconds", "val/top1"))
    say(f"\nCIFAR-10, in {native_precision('cpu')}, with no test-time augmentation")
    table(
        ["", "test top-1", "train_seconds", "whole command"],
        [(name, percent(top1), *(f"{own:.1f}" for own in seconds)) for name, (top1, *seconds) in results.items()],
    )
    baseline, *quick = results.values()
    top1, fitting, whole = map(mean, zip(*quick, strict=True))
    say(f"  cifar10_quick: {percent(top1)}, {baseline[2] / whole:.1f} times sooner by whole commands,")
    say(f"  and {baseline[1] / fitting:.1f} times by train_seconds.")
    write_page(
        PLOT,
        "chart.html",
        title="Time to accuracy",
        text="CIFAR-10",
        curve=line_chart("Validation top-1", "seconds", curves),
    )
    say(f"  Plot: {PLOT}")
