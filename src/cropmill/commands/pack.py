"""`cropmill pack`."""

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated

from pydantic import Field

from cropmill.arguments import Side, checked_value
from cropmill.config import manifest
from cropmill.config.settings import Settings
from cropmill.config.trust import findable
from cropmill.console import say
from cropmill.data.pack.writing import write_pack
from cropmill.data.splitting.division import thinned
from cropmill.errors import UserError
from cropmill.files import claim_outputs, given_path, write_text
from cropmill.launch.job import Job
from cropmill.system import usable_cores
from cropmill.training.inputs import read_dataset

PACK_FILES = re.compile(r"pack\.json|skipped\.txt|(train|val|test)-\w+\.arrow")


def run(jobs: Sequence[Job]) -> int:
    if len(jobs) > 1:
        raise UserError("pack writes one folder. Run it once for each dataset.")
    job, started = jobs[0], time.perf_counter()
    data, output = Settings.of(job.config).data, given_path(job.config["output"])
    max_side = checked_value(Side | None, job.config["max_side"], "max_side")
    quality = checked_value(Annotated[int, Field(ge=1, le=100)] | None, job.config["quality"], "quality")
    threads = data.threads or usable_cores()
    is_pack = (output / manifest.NAME).is_file()
    if output.exists() and not is_pack and (output.is_file() or any(output.iterdir())):
        raise UserError(f"{output} already exists, and isn't a pack. Choose another output.")
    claim_outputs([output / manifest.NAME], job.config["overwrite"], [f"{data.root}/{manifest.NAME}"])
    if is_pack and (others := [path.name for path in output.iterdir() if not PACK_FILES.fullmatch(path.name)]):
        raise UserError(
            f"{output} holds {others[0]}, which would be lost with the old pack. Move it, or choose another output."
        )
    with findable(job.config, job.config_dir):
        dataset = read_dataset(data, threads)
    if dataset.train:  # the hold-out is drawn when training
        dataset = replace(dataset, train=thinned(dataset.train, data.stride, data.fraction, data.split_seed))
    settings = {key: job.config["data"][key] for key in manifest.REMEMBERED} | asdict(dataset.pixels)
    settings["channels"] = data.channels or (1 if dataset.first.channels == 1 else None)
    write_pack(dataset, output.absolute(), settings, max_side, quality, threads)

    for line in dataset.remarks():
        say(line)
    if dataset.skipped:
        write_text(output / "skipped.txt", dataset.skipped_list)
    counts = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    size = sum(file.stat().st_size for file in output.iterdir())
    say(f"Packed {counts} images into {size / 1e6:,.1f} MB in {time.perf_counter() - started:.1f} s.")
    say(f"To use it: data=pack data.root={shlex.quote(str(output))}")
    return 0
