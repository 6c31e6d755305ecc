"""Building a job's module, callbacks and logger from its config."""

from typing import Any

from pytorch_lightning import Callback, callbacks
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.loggers.logger import DummyLogger
from torch import nn
from torch.nn import functional

from cropmill.arguments import build, locate, parameters_of
from cropmill.errors import UserError
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.job import Job
from cropmill.runs.history import History
from cropmill.system import jobs_at_once
from cropmill.training.callbacks.accuracy import TrainingAccuracy
from cropmill.training.callbacks.checking import CheckingForCopies
from cropmill.training.callbacks.monitor import Monitor
from cropmill.training.callbacks.position import Position
from cropmill.training.callbacks.pulse import Pulse
from cropmill.training.callbacks.recording import Recording
from cropmill.training.callbacks.scoring import Scoring
from cropmill.training.callbacks.stopping import Agreeing, Leaving
from cropmill.training.loggers.wandb import WandbRun
from cropmill.training.losses import criterion_for
from cropmill.training.module import Classifier
from cropmill.training.run import Run

RESHAPING = {
    callbacks.StochasticWeightAveraging: "Use optim.ema, or Lightning's WeightAveraging",
    callbacks.GradientAccumulationScheduler: "Set trainer.accumulate_grad_batches",
    callbacks.BatchSizeFinder: "Set data.batch_size",
    callbacks.LearningRateFinder: "Run `cropmill find-lr`",
}


def _offered(run: Run) -> dict[str, Any]:
    data, settings = run.data, run.settings
    sizes = {"total_steps": data.total_steps, "steps_per_epoch": data.steps_per_epoch}
    return {"run": run, "num_classes": len(data.classes), "classes": data.classes, "lr": settings.lr, **sizes}


def _expected(built: Any, kind: type, where: str, name: str) -> Any:
    if not isinstance(built, kind):
        raise UserError(f"{where}._target_ should give a {name}, and gave a {type(built).__name__}.")
    return built


def build_module(job: Job, run: Run, network: nn.Module) -> Classifier:
    settings = run.settings
    criterion = criterion_for(settings, len(run.data.classes))
    trust = {"trust": job.config["trust"], "config_dir": job.config_dir}
    built = build(settings.module, _offered(run) | trust | {"network": network, "criterion": criterion}, "module")
    module: Classifier = _expected(built, Classifier, "module", "subclass of cropmill.Classifier")
    if module.criterion is functional.cross_entropy:  # the default, so its constructor didn't pass ours on
        module.criterion = criterion
    trainer = settings.trainer
    if not module.automatic_optimization and (trainer.gradient_clip_val or trainer.accumulate_grad_batches > 1):
        key = "gradient_clip_val" if trainer.gradient_clip_val else "accumulate_grad_batches"
        raise UserError(f"trainer.{key} can't apply to a module that optimises manually. Do that in its training_step.")
    module.run = run
    return module


def build_callbacks(run: Run) -> dict[str, Callback]:
    """Those of the config, by name."""
    checkpoint, built = run.settings.checkpoint, {}
    for name, part in run.settings.callbacks.items():
        if part is not None:
            follows = {"monitor": checkpoint.monitor, "mode": checkpoint.direction}
            follows = follows if part.get("monitor", checkpoint.monitor) == checkpoint.monitor else {}
            takes_monitor = part.get("_target_") and "monitor" in parameters_of(locate(part["_target_"]))
            offered = _offered(run) | (follows if takes_monitor else {}) | {"dirpath": str(run.folder.path / name)}
            where = f"callbacks.{name}"
            built[name] = _expected(build(part, offered, where), Callback, where, "Callback")
            for kind, remedy in RESHAPING.items():
                if isinstance(built[name], kind):
                    raise UserError(f"{where}: {kind.__name__} changes a run's steps after they are planned. {remedy}.")
    return built


def in_order(
    run: Run, own: dict[str, Callback], scoring: Scoring, agreeing: Agreeing, history: History | None
) -> list[Callback]:
    """The config's callbacks, among those that a run can't do without. Saving comes before any other's next hook."""
    saving = [own[name] for name in ("divergence_guard", "checkpointing") if name in own]
    others = [callback for callback in own.values() if callback not in saving]
    return [
        Position(run),
        *([CheckingForCopies(run)] if "unread" in (run.spec.images or ()) else []),
        Recording(run, history),
        scoring,
        agreeing,
        *saving,
        Leaving(run),
        TrainingAccuracy(run.task),
        *others,
        *([Pulse(run)] if jobs_at_once() > 1 else []),
        Monitor(run, scoring),
    ]


def build_logger(job: Job, run: Run, wandb_id: str) -> Logger | None:
    """The one besides metrics.csv."""
    logger, folder, step = run.settings.logger, str(run.folder.path), run.state.step
    if logger.target:
        offered: dict[str, Any] = {"save_dir": folder, "project": logger.project}
        offered |= {"entity": logger.entity, "group": logger.group}
        named = {} if logger.name in (None, "wandb", "csv", "tensorboard") else {"name": logger.name}
        offered |= {"tags": list(logger.tags)} if logger.tags else {}
        part = logger.options | named | {"_target_": logger.target}
        return _expected(build(part, _offered(run) | offered, "logger"), Logger, "logger", "Lightning Logger")
    if logger.kind == "tensorboard":
        return TensorBoardLogger(
            folder, "tensorboard", "", default_hp_metric=False, purge_step=step + 1 if step else None
        )
    if logger.kind == "wandb":
        return WandbRun(job, logger, wandb_id) if is_first_rank() else DummyLogger()
    return None
