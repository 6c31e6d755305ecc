"""The command line. It imports no torch, so that --help and a mistyped key are answered at once."""

import io
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from cropmill.config import check_keys, explained, quoted, resolved
from cropmill.errors import UserError, closest
from cropmill.extras import require
from cropmill.runs.job import Job
from cropmill.runs.naming import folder_name
from cropmill.startup import imported
from cropmill.terminal import complain, facts, say

COMMANDS = {
    "train": "train a classifier, sweep over settings with -m, or resume",
    "evaluate": "score a checkpoint or a pretrained model",
    "predict": "label a file, a folder or a list of images",
    "export": "write a model as ONNX, a torch.export program or safetensors",
    "preview": "draw what an augmentation preset does",
    "inspect": "read a whole dataset, and report damage, imbalance and leakage",
    "pack": "turn a dataset into a few files that load faster",
    "report": "compare runs",
    "find-lr": "suggest a learning rate",
}


def main(argv: Sequence[str] | None = None) -> None:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an accent in a name is no reason to fail
    try:
        if name in ("-h", "--help"):
            say("usage: cropmill COMMAND [key=value ...]\n")
            facts({f"  {command}": about for command, about in COMMANDS.items()})
            say("\n`cropmill COMMAND --help` lists its keys.")
        elif name not in COMMANDS:
            raise UserError(f"there is no command '{name}'{closest(name, COMMANDS)}. `cropmill --help` lists them.")
        else:
            sys.exit(_run(name.replace("-", "_"), arguments))
    except UserError as error:
        complain(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _run(command: str, arguments: list[str]) -> int:
    parser = get_args_parser()
    parser.prog = f"cropmill {command}"
    args = parser.parse_intermixed_args(arguments)
    overrides = [quoted(override) for override in args.overrides]
    config_dir = args.config_dir and str(Path(args.config_dir).absolute())
    if config_dir and not Path(config_dir).is_dir():
        raise UserError(
            f"--config-dir {args.config_dir} isn't a folder. Give the folder that holds your data/ or aug/."
        )
    if command == "train" and any(word.startswith("resume=") and word != "resume=null" for word in overrides):
        from cropmill.commands.resume import resume

        return resume(overrides, config_dir)
    if any(override.startswith("hydra/launcher=submitit") for override in overrides):
        require("submitting jobs", "slurm", "submitit")

    jobs: list[Job] = []
    errors: list[UserError] = []
    OmegaConf.register_new_resolver(
        "cropmill.folder_name", partial(folder_name, arguments), use_cache=True, replace=True
    )
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors, and doesn't print them
    sys.argv = [parser.prog, *overrides, *(argument for argument in arguments if argument not in args.overrides)]

    def task(composed: DictConfig) -> float | None:
        try:
            with explained(command, overrides, config_dir):
                return _take(command, composed, config_dir, jobs)
        except UserError as error:
            if _plugin_is_in_charge():
                raise
            errors.append(error)  # raised here, it would come with a line of Hydra's
            return None

    task.__module__ = "cropmill.cli"
    with explained(command, overrides, config_dir):
        if args.multirun:  # or Hydra would make the sweep's folder before it found a mistyped key
            check_keys(command, overrides, config_dir)
        hydra.main("pkg://cropmill.conf", command, version_base="1.3")(task)()
    try:
        if errors:
            raise errors[0]
        return int(imported(f"cropmill.commands.{command}").run(jobs)) if jobs else 0
    finally:
        for job in jobs:
            job.tidy()


def _take(command: str, composed: DictConfig, config_dir: str | None, jobs: list[Job]) -> float | None:
    """Hydra's task. Jobs are gathered and run afterwards, unless a launcher or sweeper plugin is in charge."""
    own = HydraConfig.get()
    sweep = str(Path(own.sweep.dir).absolute()) if own.mode is RunMode.MULTIRUN else None
    job = Job(command, own.runtime.output_dir, {}, config_dir, sweep)
    try:
        job.config = resolved(composed, own.runtime.choices) | {"overrides": list(own.overrides.task)}
    except Exception:
        job.tidy()
        raise
    if not _plugin_is_in_charge():
        jobs.append(job)
        return None
    from cropmill.commands.train import run_for_plugin

    return run_for_plugin(job)


def _plugin_is_in_charge() -> bool:
    own = HydraConfig.get()
    chosen = {own.runtime.choices[f"hydra/{kind}"] for kind in ("launcher", "sweeper")}
    return own.mode is RunMode.MULTIRUN and chosen != {"basic"}
