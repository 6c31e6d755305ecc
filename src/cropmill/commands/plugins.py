"""Leaving a command to Hydra: for what it prints by itself, such as --help, and for a launcher or sweeper plugin."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from cropmill.config.compose import explained, resolved
from cropmill.errors import UserError
from cropmill.launch.command_line import Launch
from cropmill.launch.job import Job
from cropmill.launch.origin import rebased


def unchecked_help() -> AbstractContextManager[object]:
    """argparse tries each help text as it is added, and fails on one of Hydra 1.3's, which isn't a string."""
    return patch.object(ArgumentParser, "_check_help", create=True)


def hand_to_hydra(command: str, task: Callable[[DictConfig], float | None]) -> None:
    task.__module__ = "cropmill.cli"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors, and doesn't print them
    with unchecked_help():
        hydra.main("pkg://cropmill.conf", command, version_base="1.3")(task)()
    sys.stdout.flush()


def run_with_plugin(
    command: str, launch: Launch, jobs: Sequence[Job], overrides: list[str], config_dir: str | None
) -> int:
    """`jobs` are those that Hydra will start, unless a sweeper chooses them."""
    from cropmill.commands.growth import place
    from cropmill.commands.sweep import conclude

    asked = [job.path for job in jobs]
    found = place(jobs) if command == "train" and jobs else {}
    places = {
        path: found.get(number, job.folder).path for number, (path, job) in enumerate(zip(asked, jobs, strict=True))
    }
    earlier = {folder.path for folder in found.values()}
    for job in jobs if command != "train" else ():
        job.refuse_if_occupied()

    def task(composed: DictConfig) -> float | None:
        from cropmill.commands.growth import move
        from cropmill.commands.train import run_for_plugin

        own = HydraConfig.get()
        with explained(command, overrides, config_dir):
            config = rebased(resolved(composed, own), config_dir)
        job = Job(
            command, own.runtime.output_dir, config, config_dir, str(Path(own.sweep.dir).absolute()), is_submitted=True
        )
        move(job, places.get(job.path, job.folder.path))
        return run_for_plugin(job, was_begun=job.folder.path in earlier)

    sweep = Path(launch.master.hydra.sweep.dir).absolute()
    try:
        hand_to_hydra(command, task)
    except UserError:  # a job has failed, and the table will show it
        if not conclude(sweep):
            raise
        return 1
    return conclude(sweep)
