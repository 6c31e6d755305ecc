"""Every command as a whole process, on a folder of photos and on ten times as many."""

from benchmarks.inputs import Inputs
from benchmarks.timing import run_python
from cropmill.console import say, table

COUNTS = 200, 2000
# A tiny network, so that what is timed is cropmill.
TINY = "model=small_cnn model.pretrained=false data.image_size=64"
COMMANDS = {
    "inspect": "{data}",
    "preview": "{data} {tiny}",
    "pack": "{data} output={out}/packed",
    "find-lr": "{data} {tiny}",
    "train": "{data} {tiny} trainer.max_epochs=2",
    "evaluate": "ckpt={out}/train {data} split=train",
    "predict": "ckpt={out}/train input={root} output={out}/labels.csv",
    "export": "ckpt={out}/train output={out}/model.onnx",
    "report": "runs={out}/train",
}


def run(inputs: Inputs) -> None:
    rows = {name: [name] for name in COMMANDS}
    for count in COUNTS:
        root, out = inputs.copies(f"folder{count}", inputs.originals, count), inputs.scratch / f"out{count}"
        for name, words in COMMANDS.items():
            own = words.format(data=f"data=folder data.root={root}", tiny=TINY, root=root, out=out).split()
            seconds, megabytes = run_python(["-m", "cropmill", name, *own, f"hydra.run.dir={out}/{name}"])
            rows[name] += f"{seconds:.1f}", f"{megabytes:,.0f}"
    say("\nWhole commands")
    table(["", *(title for count in COUNTS for title in (f"{count:,} photos, s", "MB"))], list(rows.values()))
