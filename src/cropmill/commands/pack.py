"""`cropmill pack`."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from cropmill.arguments import Side, checked_value
from cropmill.data.dataset import divided, read_splits, without_damage
from cropmill.data.packing import write_pack
from cropmill.data.threads import usable_cores
from cropmill.errors import UserError
from cropmill.output import write_text
from cropmill.plugins import findable
from cropmill.runs.job import Job
from cropmill.settings import Settings
from cropmill.terminal import say
from cropmill.training.inputs import source_of

REMEMBERED = ("batch_size", "image_size", "val_fraction", "flip", "recipe")


def run(jobs: Sequence[Job]) -> int:
    if len(jobs) > 1:
        raise UserError("pack writes one folder. Run it once for each dataset.")
    job, started = jobs[0], time.perf_counter()
    data, output = Settings.of(job.config).data, Path(str(job.config["output"])).expanduser()
    max_side = checked_value(Side | None, job.config["max_side"], "max_side")
    quality = checked_value(Annotated[int, Field(ge=1, le=100)] | None, job.config["quality"], "quality")
    threads = data.threads or usable_cores()
    with findable(job.config, job.config_dir):
        dataset = without_damage(read_splits(source_of(data), data.classes), data.on_error, threads)
    dataset = divided(dataset, 0, data.split_seed, data.stride, data.fraction)  # the hold-out is drawn when training
    write_pack(
        dataset, output.absolute(), {key: job.config["data"][key] for key in REMEMBERED}, max_side, quality, threads
    )

    for line in dataset.remarks():
        say(line)
    if dataset.skipped:
        write_text(output / "skipped.txt", dataset.skipped_list)
    counts = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    size = sum(file.stat().st_size for file in output.iterdir())
    say(f"Packed {counts} images into {size / 1e6:,.1f} MB in {time.perf_counter() - started:.1f} s.")
    say(f"To use it: data=pack data.root={shlex.quote(str(output))}")
    return 0
