"""The command line. It imports no torch, so that --help and a mistyped key are answered at once."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.utils import get_args_parser
from hydra.core.utils import env_override

from cropmill.commands.plugins import hand_to_hydra, run_with_plugin, unchecked_help
from cropmill.config.compose import explained, quoted
from cropmill.config.extras import require
from cropmill.console import complain, facts, go_silent, say
from cropmill.errors import UserError, about_the_disk, closest
from cropmill.launch.command_line import Launch
from cropmill.launch.forking import start_server
from cropmill.launch.imports import imported
from cropmill.launch.job import Job
from cropmill.launch.naming import name_folders_for
from cropmill.launch.origin import with_origin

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
IN_WORKERS = ("train", "evaluate", "find_lr")  # the others do their jobs in this process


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
    except BrokenPipeError:  # as from `--help | head`
        go_silent(sys.stdout)
    except OSError as error:
        if not (line := about_the_disk(error)):
            raise
        complain(f"error: {line}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _run(command: str, arguments: list[str]) -> int:
    with unchecked_help():
        parser = get_args_parser()
    parser.prog = f"cropmill {command}"
    args = parser.parse_intermixed_args(arguments)
    overrides = [quoted(override, args.multirun) for override in args.overrides]
    config_dir = args.config_dir and str(Path(args.config_dir).absolute())
    if config_dir and not Path(config_dir).is_dir():
        raise UserError(
            f"--config-dir {args.config_dir} isn't a folder. Give the folder that holds your data/ or aug/."
        )
    for flag in ("config_path", "experimental_rerun"):
        if getattr(args, flag):
            raise UserError(f"--{flag.replace('_', '-')} isn't supported. Use --config-dir, or resume=<run folder>.")
    only_shows = args.help or args.hydra_help or args.cfg or args.info or args.shell_completion
    resumes = command == "train" and any(word.startswith("resume=") and word != "resume=null" for word in overrides)
    if resumes and not (args.help or args.hydra_help):
        return _resume(args, overrides, config_dir)
    if any(override.startswith("hydra/launcher=submitit") for override in overrides):
        require("submitting jobs", "slurm", "submitit")

    name_folders_for(arguments)
    has_many = args.multirun or any(word.lstrip("+").startswith("search") for word in overrides)
    if has_many and command in IN_WORKERS and not (only_shows or any(word.startswith("hydra/") for word in overrides)):
        start_server()  # which imports while Hydra composes
    overrides = with_origin(overrides, config_dir) if command == "train" else overrides
    with explained(command, overrides, config_dir):
        launch = (
            None if only_shows else Launch(command, args.config_name or command, overrides, config_dir, args.multirun)
        )
        jobs = launch.jobs() if launch and not launch.uses_plugin(["sweeper"]) else []
        if launch is None or launch.uses_plugin():
            if launch and command not in ("train", "evaluate"):
                raise UserError(
                    f"`cropmill {command}` runs on this machine. Leave out hydra/launcher and hydra/sweeper."
                )
            sys.argv = [parser.prog, *overrides, *(word for word in arguments if word not in args.overrides)]
            if launch is None:
                hand_to_hydra(command, lambda _: None)
                return 0
            return run_with_plugin(command, launch, jobs, overrides, config_dir)
    with explained(command, overrides, config_dir), launch.with_callbacks():
        if command in IN_WORKERS:
            return int(imported(f"cropmill.commands.{command}").run(jobs))
        return _run_here(command, jobs)


def _resume(args: argparse.Namespace, overrides: list[str], config_dir: str | None) -> int:
    from cropmill.commands.resume import resume

    if args.info or args.shell_completion or args.package or args.config_name or args.cfg not in (None, "job"):
        raise UserError("a resumed run has its stored config, and nothing is composed. `--cfg job` shows it.")
    return resume(overrides, config_dir, only_show=bool(args.cfg))


def _run_here(command: str, jobs: Sequence[Job]) -> int:
    outcome: object = UserError(f"`cropmill {command}` failed.")
    for job in jobs:
        job.hooks.start()
    try:
        with env_override(jobs[0].env):
            status = int(imported(f"cropmill.commands.{command}").run(jobs))
        outcome = outcome if status else None
        return status
    finally:
        for job in jobs:
            job.hooks.end(outcome)
