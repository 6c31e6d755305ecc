"""`cropmill evaluate`. With -m it scores several datasets or checkpoints, and ends with one table."""

from collections.abc import Sequence
from typing import Literal

from cropmill.arguments import checked_value
from cropmill.commands import train
from cropmill.launch.job import Job


def run(jobs: Sequence[Job]) -> int:
    for job in jobs:
        checked_value(Literal["train", "val", "test"] | None, job.config["split"], "split")
        job.config["rectangular"] = checked_value(bool, job.config["rectangular"], "rectangular")
    return train.run(jobs)
