"""One W&B run. All of W&B is on a thread of its own, so nothing that it does can stop or stall training."""

import logging
import os
import queue
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import ValidationError
from pytorch_lightning.loggers import Logger

from cropmill.config.compose import flattened
from cropmill.config.settings import LoggerSettings
from cropmill.errors import UserError
from cropmill.files import without_passwords
from cropmill.launch.job import Job
from cropmill.launch.record import git
from cropmill.runs.folder import shown
from cropmill.training.metrics import Outcomes

START_TIMEOUT = 15  # seconds to reach the server, before logging offline
FINISH_TIMEOUT = 30  # seconds to send what is left
UPLOAD_TIMEOUT = 900  # the same, when checkpoints are sent
CONFUSION_CELLS = 10_000

log = logging.getLogger("wandb_run")


def run_name(job: Job) -> str:
    """What sets a sweep's job apart, or else the dataset and whatever else the user chose."""
    choices = job.config["choices"]
    chosen = [
        word for word in job.typed_overrides if not word.startswith(("data=", "data.root", "logger", "experiment="))
    ]
    return without_passwords(job.name or " ".join([choices.get("experiment") or choices["data"], *chosen]))[:120]


def _project(settings: LoggerSettings) -> str:
    return os.environ.get("WANDB_PROJECT", settings.project) if settings.project == "cropmill" else settings.project


def refuse_what_wandb_would(settings: LoggerSettings) -> None:
    """By W&B's own rules, and now: on its thread, a refusal would lose the whole W&B run."""
    if settings.kind != "wandb":
        return
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    import wandb

    for key, theirs, value in ("project", "project", _project(settings)), ("tags", "run_tags", settings.tags):
        try:
            wandb.Settings.model_validate({theirs: value})
        except (ValueError, wandb.Error) as error:
            reason = (
                error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else error
            )
            team = " A team goes in logger.entity." if key == "project" else ""
            raise UserError(f"W&B refuses logger.{key}: {str(reason).rstrip('.')}. Change it.{team}") from None


class _Queued:
    def __init__(self, calls: queue.SimpleQueue) -> None:
        self._calls = calls

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: self._calls.put(lambda run: getattr(run, name)(*args, **kwargs))


class WandbRun(Logger):
    """Lightning's `finalize` comes after fitting and again after the test, so the job calls `finish` instead."""

    name, version = "wandb", ""

    def __init__(self, job: Job, settings: LoggerSettings, run_id: str) -> None:
        super().__init__()
        self._job, self._settings, self._id = job, settings, run_id
        self._line = "W&B logging failed, and metrics.csv has everything. See log.txt."
        self._timeout = UPLOAD_TIMEOUT if "checkpoints" in settings.upload else FINISH_TIMEOUT
        self._succeeded = False
        self._calls: queue.SimpleQueue[Callable[[Any], object] | None] = queue.SimpleQueue()
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        import wandb  # here, because importing on two threads at once can deadlock

        self._wandb: Any = wandb
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def save_dir(self) -> str:
        return self._job.path

    @property
    def experiment(self) -> Any:
        """Stands for W&B's run. Its methods are called on W&B's thread, and so return nothing."""
        return _Queued(self._calls)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.experiment.log(
            ({} if step is None else {"step": step}) | {name: float(value) for name, value in metrics.items()}
        )

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The whole config is sent when the run opens."""

    def log_classes(self, split: str, outcomes: Outcomes, classes: Sequence[str]) -> None:
        counts, hits = outcomes.by_class(len(classes))
        accuracies = [[classes[n], int(counts[n]), float(hits[n] / counts[n])] for n in np.flatnonzero(counts).tolist()]
        pairs, times = np.unique(np.stack([outcomes.labels, outcomes.guesses], 1), axis=0, return_counts=True)
        cells = [
            [classes[pairs[n, 0]], classes[pairs[n, 1]], int(times[n])]
            for n in (-times).argsort(kind="stable")[:CONFUSION_CELLS]
        ]

        def send(run: Any) -> None:
            columns = ["Actual", "Predicted", "nPredictions"]  # the fields of W&B's own confusion chart
            table = self._wandb.Table(columns, cells)
            chart = self._wandb.plot_table(
                "wandb/confusion_matrix/v1", table, {c: c for c in columns}, {"title": "Confusion"}
            )
            per_class = self._wandb.Table(["class", "count", "accuracy"], accuracies)
            run.log({f"{split}/per_class": per_class, f"{split}/confusion": chart})

        self._calls.put(send)

    def log_images(self, name: str, images: Sequence[tuple[Image.Image, str]]) -> None:
        if "images" in self._settings.upload and images:
            self._calls.put(
                lambda run: run.log({name: [self._wandb.Image(image, caption=text) for image, text in images]})
            )

    def finish(self, succeeded: bool) -> str:
        self._succeeded = succeeded
        if succeeded and "checkpoints" in self._settings.upload:
            self._calls.put(lambda run: run.log_artifact(str(self._job.folder.best), f"model-{run.id}", "model"))
        self._calls.put(None)
        self._thread.join(START_TIMEOUT + self._timeout + 15)
        return self._line

    def _serve(self) -> None:
        try:
            run = self._open()
            while call := self._calls.get():
                try:
                    call(run)
                except Exception:
                    log.exception("W&B refused something")
            run.finish(exit_code=0 if self._succeeded else 1)
        except Exception:
            log.exception("W&B failed")
        finally:
            self._wandb.teardown()

    def _open(self) -> Any:
        wandb = self._wandb
        mode = self._settings.mode or wandb.setup().settings.mode
        run, why = None, ""
        if mode == "online":
            try:
                if wandb.login(prompt=False, verify=False):
                    run = self._init("online")
                else:
                    why = " (not logged in)"
            except Exception:
                log.exception("W&B can't be reached")
                why = " (the server couldn't be reached, or refused the key)"
                wandb.teardown()
        run = run or self._init("disabled" if mode == "disabled" else "offline")
        sync = f"wandb sync {shlex.quote(shown(Path(run.dir).parent))}"
        self._line = (
            ""
            if mode == "disabled"
            else f"W&B is offline{why}. To upload: {sync}"
            if run.offline
            else f"W&B: {run.url}"
        )
        run.define_metric("*", step_metric="step")
        for split in "val", "val_ema":
            run.define_metric(f"{split}/*", step_metric="epoch")
        if "code" in self._settings.upload:
            tracked = {str(Path(name).absolute()) for name in (git("ls-files") or "").splitlines()}
            run.log_code(include_fn=lambda path: path.endswith((".py", ".yaml")) and (not tracked or path in tracked))
        return run

    def _init(self, mode: str) -> Any:
        job, own = self._job, self._settings
        quiet = self._wandb.Settings(
            init_timeout=START_TIMEOUT,
            finish_timeout=self._timeout,
            silent=True,
            console="off",
            save_code=False,
            disable_git=True,
            disable_job_creation=True,
            x_save_requirements=False,
            # These three look for cloud providers' metadata servers.
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
        )
        config = flattened({key: value for key, value in job.config.items() if key != "overrides"})
        return self._wandb.init(
            id=self._id,
            resume="allow" if mode == "online" else None,
            mode=mode,
            dir=job.path,
            project=_project(own),
            entity=own.entity,
            group=own.group or (job.sweep and Path(job.sweep).name),
            name=run_name(job),
            tags=list(own.tags),
            config={key: value for key, value in config.items() if key != "data.mirror"},  # a URL may hold a password
            allow_val_change=True,
            settings=quiet,
        )
