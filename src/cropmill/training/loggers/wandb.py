"""One W&B run. All of W&B is on a thread of its own, so nothing that it does can stop or stall training."""

import logging
import os
import queue
import shlex
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from hydra.core.utils import env_override
from PIL import Image
from pytorch_lightning.loggers import Logger

from cropmill.config.compose import flattened
from cropmill.config.settings import LoggerSettings
from cropmill.launch.job import Job
from cropmill.launch.record import git
from cropmill.launch.signals import Stopped
from cropmill.runs.folder import shown
from cropmill.training.task import AnyOutcomes

START_TIMEOUT = 15  # seconds to reach the server, before logging offline
FINISH_TIMEOUT = 30  # seconds to send what is left
UPLOAD_TIMEOUT = 900  # the same, when checkpoints are sent
KILLED = 255
CONFUSION_CELLS = 10_000

log = logging.getLogger("wandb_run")


def _machines_use(gpu: int | None) -> dict[str, float]:
    """Rank 0's, in place of W&B's own monitor."""
    use = {"system/memory_gb": psutil.Process().memory_info().rss / 1e9}
    if gpu is not None:
        use["system/gpu_memory_gb"] = torch.cuda.memory_reserved(gpu) / 1e9
        with suppress(Exception):  # NVML can't tell on every card, and raises errors of its own
            use["system/gpu_use"] = torch.cuda.utilization(gpu) / 100
    return use


def _sync_command(folders: Iterable[Path], *flags: str) -> str:
    return shlex.join(["wandb", "sync", *flags, *map(shown, folders)])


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
        self._exit_code = 1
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
        row = ({} if step is None else {"step": step}) | {name: float(value) for name, value in metrics.items()}
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
        self._calls.put(lambda run: run.log(row | (_machines_use(gpu) if "train/loss" in row else {})))

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The whole config is sent when the run opens."""

    def log_classes(self, split: str, outcomes: AnyOutcomes, classes: Sequence[str]) -> None:
        by_class, confusions = outcomes.class_table(classes), outcomes.confusions()
        titles = ["count" if title == "images" else title for title in by_class]
        rows = list(map(list, zip(*by_class.values(), strict=True)))

        def send(run: Any) -> None:
            logged = {f"{split}/per_class": self._wandb.Table(titles, rows)}
            if confusions:
                pairs, times = confusions
                commonest = (-times).argsort(kind="stable")[:CONFUSION_CELLS]
                cells = [[classes[pairs[n, 0]], classes[pairs[n, 1]], int(times[n])] for n in commonest]
                columns = ["Actual", "Predicted", "nPredictions"]  # the fields of W&B's own confusion chart
                logged[f"{split}/confusion"] = self._wandb.plot_table(
                    "wandb/confusion_matrix/v1",
                    self._wandb.Table(columns, cells),
                    {c: c for c in columns},
                    {"title": "Confusion"},
                )
            run.log(logged)

        self._calls.put(send)

    def log_images(self, name: str, images: Sequence[tuple[Image.Image, str]]) -> None:
        if "images" in self._settings.upload and images:
            self._calls.put(
                lambda run: run.log({name: [self._wandb.Image(image, caption=text) for image, text in images]})
            )

    def finish(self, ending: BaseException | None) -> str:
        """`ending` is what cut the job short. W&B shows exit code 255 as killed, and any other but 0 as failed."""
        number = ending.number if isinstance(ending, Stopped) else signal.SIGINT * isinstance(ending, KeyboardInterrupt)
        status = (
            "finished"
            if ending is None
            else "failed"
            if not number
            else "pruned"
            if self._job.folder.pruning.exists()
            else "interrupted"
        )
        self._exit_code = {"finished": 0, "pruned": 0, "failed": 1}.get(status, KILLED)
        self._calls.put(lambda run: run.summary.update({"status": status}))
        if status == "interrupted" and number != signal.SIGINT:  # a scheduler's doing, and it may start the run again
            self.experiment.mark_preempting()
        if ending is None and "checkpoints" in self._settings.upload:
            self._calls.put(self._send_checkpoint)
        self._calls.put(None)
        self._thread.join(START_TIMEOUT + self._timeout + 15)
        return self._line

    def _send_checkpoint(self, run: Any) -> None:
        """An artifact is known by its absolute path. An offline run may be moved, so it holds a copy."""
        if run.offline:
            run.save(shutil.copy(self._job.folder.best, run.dir), base_path=run.dir)
        else:
            run.log_artifact(str(self._job.folder.best), f"model-{run.id}", "model")

    def _serve(self) -> None:
        try:
            with env_override({"WANDB_DATA_DIR": str(self._job.folder.path / "wandb")}):  # where tables wait to be sent
                run, why = self._open()
                self._log_all(run, why)
        except Exception:
            log.exception("W&B failed")
        finally:
            self._wandb.teardown()

    def _log_all(self, run: Any, why_offline: str) -> None:
        """Each attempt of a run has a folder of its own. Until W&B has said that all has arrived, it hasn't."""
        own, internal_log = Path(run.dir).parent, Path(run.settings.log_internal)
        url = None if run.offline or run.disabled else run.url
        offline = [path for path in sorted(own.parent.glob("offline-run-*")) if not any(path.glob("*.synced"))]
        if url:
            self._line = (
                f"Not everything has reached W&B. To send it: {_sync_command([*offline, own], '--include-online')}"
            )
        else:
            self._line = "" if run.disabled else f"W&B is offline{why_offline}. To upload: {_sync_command(offline)}"
        while call := self._calls.get():
            try:
                call(run)
            except Exception:
                log.exception("W&B refused something")
        run.finish(exit_code=self._exit_code)  # which raises after a timeout, and only logs a refusal
        if url and b"filestream: fatal error" not in internal_log.read_bytes():
            self._line = f"W&B: {url}" + (
                f"\nIts offline part isn't uploaded: {_sync_command(offline)}" if offline else ""
            )

    def _open(self) -> tuple[Any, str]:
        """The run, and why it is offline if that wasn't asked for."""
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
        run.define_metric("*", step_metric="step")
        for split in "val", "val_ema":
            run.define_metric(f"{split}/*", step_metric="epoch")
        if "code" in self._settings.upload:
            tracked = {str(Path(name).absolute()) for name in os.fsdecode(git("ls-files") or b"").splitlines()}
            run.log_code(include_fn=lambda path: path.endswith((".py", ".yaml")) and (not tracked or path in tracked))
        return run, why

    def _init(self, mode: str) -> Any:
        job, own = self._job, self._settings
        quiet = self._wandb.Settings(
            init_timeout=START_TIMEOUT,
            finish_timeout=self._timeout,
            finish_timeout_raises=True,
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
            resume="allow",  # offline too: `wandb sync` then appends each attempt to the one before
            mode=mode,
            dir=job.path,
            project=own.project,
            entity=own.entity,
            group=own.group or (job.sweep and Path(job.sweep).name),
            name=own.run_name,
            tags=list(own.tags),
            config={key: value for key, value in config.items() if key != "data.mirror"},  # a URL may hold a password
            allow_val_change=True,
            settings=quiet,
        )
