"""`cropmill predict` against a plain timm script, with start-up included, and its memory on ten times the photos."""

import csv

from benchmarks.inputs import Inputs
from benchmarks.timing import PEERS, run_python, show
from cropmill.console import say
from cropmill.data.sources.wordnet import sorted_ids
from cropmill.training.devices import native_precision

COUNT = 2000


def run(inputs: Inputs) -> None:
    root, ours, theirs = (
        inputs.copies("predict", inputs.originals, COUNT),
        inputs.scratch / "a.csv",
        inputs.scratch / "b.csv",
    )
    predict = ["-m", "cropmill", "predict", "model=resnet18", "model.pretrained=true", "trainer.accelerator=cpu"]
    commands = {
        "timm script": [PEERS / "timm_predict.py", root, theirs, inputs.threads],
        "float32": [*predict, f"input={root}", f"output={ours}"],
    }
    targets = [("float32", "timm script", 1.4)]
    if native_precision("cpu") == "bf16-mixed":
        commands["bf16"] = [*predict, f"input={root}", f"output={inputs.scratch / 'c.csv'}", "test.precision=bf16"]
        targets.append(("bf16", "timm script", 2))
    rates = {name: COUNT / run_python(own)[0] for name, own in commands.items()}
    show(
        f"Labelling {COUNT:,} photos with ResNet-18" + ("" if "bf16" in rates else "; this CPU has no bf16"),
        rates,
        targets,
    )
    labels = {row["path"]: row["label"] for row in csv.DictReader(ours.open())}
    say(
        f"  The labels agree on {sum(labels[path] == sorted_ids()[int(n)] for path, n in csv.reader(theirs.open())):,}."
    )

    many = inputs.scratch / "many.txt"
    for times in 1, 10:  # at a small size, so that this takes seconds
        many.write_text("".join(f"{path}\n" for path in labels) * times)
        _, peak = run_python(
            [*predict, f"input={many}", f"output={ours}", "data.image_size=32", "data.eval_batch_size=64"]
        )
        say(f"  Peak memory for {times * COUNT:,} photos at 32 px: {peak:.0f} MB.")
