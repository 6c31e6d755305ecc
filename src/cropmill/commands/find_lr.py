"""`cropmill find-lr`."""

from collections.abc import Sequence

from cropmill.arguments import Count, Positive, checked_value
from cropmill.commands import train
from cropmill.launch.job import Job


def run(jobs: Sequence[Job]) -> int:
    for job in jobs:
        job.config["range"] = sorted(checked_value(tuple[Positive, Positive], job.config["range"], "range"))
        job.config["steps"] = checked_value(Count, job.config["steps"], "steps")
    return train.run(jobs)
