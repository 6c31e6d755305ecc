"""Doing a job in the caller's own process, where a debugger can follow it and a notebook's classes can be found."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from hydra.core.utils import env_override

from cropmill.launch.cluster import outside_launch
from cropmill.launch.job import Job
from cropmill.launch.signals import Stopped
from cropmill.launch.supervisor import lock_of
from cropmill.launch.worker import do


def stays_in_process(job: Job) -> bool:
    trainer = job.config["trainer"]
    is_wanted = job.in_process or job.config.get("pdb") or {"pydevd", "debugpy"} & sys.modules.keys()
    return bool(is_wanted) and trainer["devices"] == trainer["num_nodes"] == 1 and not outside_launch()


def do_in_process(job: Job) -> int:
    """Returns the signal that stopped it, or 0. An error is recorded in the folder, and raised."""
    folder, lock = job.folder, lock_of(job.folder)
    job.hooks.start()
    outcome: object = None
    try:
        with env_override(job.env), _logging_into(job):
            do(job, import_module)
        outcome = job.best_value
    except BaseException as error:
        outcome, is_stop = error, isinstance(error, Stopped | KeyboardInterrupt)
        if folder.status != "finished":  # or an attempt to extend it never began
            folder.set_status("interrupted" if is_stop else "failed", **({} if is_stop else {"error": str(error)}))
        if not isinstance(error, Stopped):
            raise
        return error.number
    finally:
        lock.release()
        job.hooks.end(outcome)
    return 0


@contextmanager
def _logging_into(job: Job) -> Iterator[None]:
    """Lightning's remarks and any warnings go to log.txt, as a worker's do."""
    handler = logging.FileHandler(job.folder.log, encoding="utf-8")
    import_module("pytorch_lightning")  # which sets its loggers up
    loggers = list(map(logging.getLogger, ("pytorch_lightning", "lightning_fabric", "lightning.pytorch")))
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    try:
        for logger in loggers:
            logger.handlers, logger.propagate = [handler], False
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: loggers[0].warning(message)
            yield
    finally:
        for logger, own in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = own
        handler.close()
