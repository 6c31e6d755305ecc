"""Imported by a sweep's fork server alone: whatever each job would otherwise import or prepare for itself.

Nothing here may start a thread or CUDA, or change what a job computes.
"""

import atexit
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

from cropmill.console import go_silent
from cropmill.launch import forking

MODULES = (
    "cropmill.cli", "cropmill.jobs.train", "cropmill.jobs.evaluate", "cropmill.models.from_timm", "scipy.optimize",
    "scipy.sparse.csgraph", "scipy.stats", "sklearn.datasets", "sklearn.model_selection", "torch._dynamo", "wandb",
    "torch.utils.serialization",
)  # fmt: skip


def prepare() -> None:
    for name in MODULES:
        import_module(name)
    from PIL import Image

    from cropmill.config.compose import compose
    from cropmill.config.settings import Settings
    from cropmill.config.trust import outside_names
    from cropmill.launch.record import versions
    from cropmill.reports.render import template

    config = compose("train", [])  # checking a config builds the validators
    Settings.of(config)
    outside_names(config)
    template("run.html"), template("base.html"), template("plot.svg"), versions(), Image.init()


atexit.register(os._exit, 0)  # last of all, in place of a second of tearing down
forking.servers_path += sys.path
for stream in sys.stdout, sys.stderr:  # or whoever reads the command's output would wait for this process too
    go_silent(stream)
os.environ["WANDB_ERROR_REPORTING"] = "false"
gc.disable()
with suppress(Exception):  # each job then meets the same fault, and reports it
    prepare()
gc.freeze()
gc.enable()
