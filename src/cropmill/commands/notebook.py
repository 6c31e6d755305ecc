"""`cropmill.train`: one training run from Python."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hydra import version
from hydra.core.hydra_config import HydraConfig

from cropmill.commands.resume import resume
from cropmill.commands.train import run
from cropmill.config.compose import explained, parse_overrides, quoted
from cropmill.errors import UserError
from cropmill.files import given_path
from cropmill.launch.command_line import Launch
from cropmill.launch.naming import name_folders_for
from cropmill.launch.origin import with_origin
from cropmill.runs.folder import RunFolder


def train(words: Sequence[str], folder: str | Path | None) -> RunFolder:
    overrides, config_dir = list(map(quoted, words)), str(Path(folder).absolute()) if folder else None
    if any(word.startswith("resume=") for word in overrides):
        status = resume(overrides, config_dir, in_process=True)
        done = RunFolder(given_path(parse_overrides(overrides)["resume"]).absolute())
    else:
        name_folders_for(words)
        overrides = with_origin(overrides, config_dir)
        with explained("train", overrides, config_dir), hydra_left_as_it_was():
            launch = Launch("train", "train", overrides, config_dir, sweeps=False)
            (job, *others) = launch.jobs()
            if others or job.sweep:
                raise UserError("cropmill.train does one run. Call it in a loop, or sweep from the command line.")
            job.in_process = True
            with launch.with_callbacks():
                status, done = run([job]), job.folder
    if status:
        raise UserError(done.result.get("error") or f"the run in {done.shown} didn't finish.")
    return done


@contextmanager
def hydra_left_as_it_was() -> Iterator[None]:
    """The caller may be a Hydra app itself."""
    config, base = HydraConfig.instance(), version.VersionBase.instance()
    before = config.cfg, base.version_base
    try:
        yield
    finally:
        config.cfg, base.version_base = before
