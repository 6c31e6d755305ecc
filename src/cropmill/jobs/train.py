"""The work of a training job: prepare, fit, test the best weights, and report."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from torch import nn

from cropmill.config.settings import Settings
from cropmill.config.trust import findable, outside_modules, refuse_untrusted
from cropmill.console import say
from cropmill.files import write_text
from cropmill.jobs.clashes import RefuseIdleOptimKeys, refuse_clashes
from cropmill.jobs.speed import compiles_model, has_own_code, speedups, too_small_a_batch
from cropmill.jobs.starting import start_afresh, start_again
from cropmill.jobs.training_images import save_signatures
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.job import Job
from cropmill.launch.record import updated_record
from cropmill.launch.sharing import share_nothing
from cropmill.launch.signals import on_stop
from cropmill.models.weights import load_weights
from cropmill.reports import summary
from cropmill.reports.run import augmented_samples, worst_mistakes, write_report
from cropmill.runs import checkpoint
from cropmill.runs.history import History
from cropmill.runs.recovery import ResumePoint, keep_earlier, resume_point
from cropmill.runs.state import State
from cropmill.runs.trained import code_named_by, weights_file
from cropmill.training.assembly import build_callbacks, build_logger, build_module, in_order
from cropmill.training.callbacks.checkpointing import AtomicCheckpointIO
from cropmill.training.callbacks.scoring import Scoring
from cropmill.training.callbacks.stopping import Agreeing
from cropmill.training.hardware import Hardware
from cropmill.training.loggers.csv import MetricsFile
from cropmill.training.loggers.wandb import WandbRun, refuse_what_wandb_would
from cropmill.training.module import Classifier
from cropmill.training.optim import default_lr_of
from cropmill.training.run import Run


def work(job: Job) -> None:
    if (optim := job.config["optim"])["_target_"] and not optim["lr"]:
        optim["lr"] = default_lr_of(optim["_target_"])
    settings = Settings.of(job.config)
    hardware = Hardware.choose(settings.trainer)
    hardware.take()
    if hardware.ranks == 1 and not job.sweep:
        share_nothing()
    refuse_what_wandb_would(settings.logger)
    point = resume_point(job.folder)
    run, network = _start(job, settings, hardware, point)

    module, callbacks = build_module(job, run, network), build_callbacks(run)
    if type(module).forward is not Classifier.forward:
        run.spec = replace(run.spec, module=run.settings.module)
    configures_itself = type(module).configure_optimizers is not Classifier.configure_optimizers
    if configures_itself:
        callbacks["idle keys"] = RefuseIdleOptimKeys(job, run)
    scoring, agreeing = Scoring(run.settings, len(run.data.classes)), Agreeing(run)
    if faster := speedups(job, run, network, hardware):
        callbacks["speedups"] = faster
    _settle(job, run, hardware)
    history, wandb_id = _open_folder(job, run, hardware, point) if is_first_rank() else (None, "")
    logger = build_logger(job, run, wandb_id)
    _introduce(run, network, hardware, point)
    if configures_itself:
        say("note: the module has its own configure_optimizers, which may replace the optimiser above")

    succeeded = False
    try:
        loggers = [*filter(None, [logger]), MetricsFile(run, history)]
        trainer = _trainer(job, run, hardware, module, in_order(run, callbacks, scoring, agreeing, history), loggers)
        with on_stop(agreeing.receive):
            if not run.is_done:
                trainer.fit(module, run.data, ckpt_path=point and point.path, weights_only=True)
            _conclude(job, run, scoring, _test(trainer, module, run, scoring, point), logger)
        succeeded = True
    finally:
        if isinstance(logger, WandbRun) and (line := logger.finish(succeeded)):
            say(line)
    if settings.logger.kind == "tensorboard":
        say(f"To see the curves: tensorboard --logdir {shlex.quote(f'{job.folder.shown}/tensorboard')}")


def _start(job: Job, settings: Settings, hardware: Hardware, point: ResumePoint | None) -> tuple[Run, nn.Module]:
    if point:
        vouched_for = [*job.config["trust"], *outside_modules(job.config)]  # or the job wouldn't have started
        refuse_untrusted(code_named_by(point.spec), str(point.path), vouched_for, job.config_dir)
        with findable(code_named_by(point.spec), job.config_dir):
            data, spec, network = start_again(settings, point.spec, job.folder, hardware)
    else:
        data, spec, network = start_afresh(job, settings, hardware)
    run = Run(data, job.folder, spec, point.state if point else State())
    run.weights = point.weights if point else "raw"
    data.start = run.state.epoch, run.state.batch
    data.train_order(0, hardware.ranks)  # refuses a batch size that the devices don't divide, before they start
    refuse_clashes(job, data, run.state.step)
    return run, network


def _settle(job: Job, run: Run, hardware: Hardware) -> None:
    """Write the automatic choices into the config, so that other ranks and a resumed run keep them."""
    settings, config = run.settings, job.config
    config["model"]["compile"], config["data"]["compile"] = compiles_model(run, hardware), run.data.compiles
    config["optim"]["lr"], config["trainer"]["precision"] = settings.lr, hardware.precision
    if hardware.ranks > 1:
        os.environ.update(job.to_environment())


def _open_folder(job: Job, run: Run, hardware: Hardware, point: ResumePoint | None) -> tuple[History, str]:
    """Record this attempt. Gives metrics.csv, and the id of the W&B run."""
    folder, dataset, state = run.folder, run.data.dataset, run.state
    before = folder.read("run.json")
    assert dataset.provenance is not None
    if not run.is_done:
        keep_earlier(folder, is_starting_over=not point or point.path != folder.last)
    if not state.step:
        before.pop("data_fingerprint", None)
    if not (state.step and folder.signatures.exists()):
        save_signatures(folder, dataset.provenance)
    record = updated_record(job, before, dataset.provenance.fingerprint, str(hardware), sorted(run.data.cached_splits))
    from_agent = os.environ.get("WANDB_RUN_ID")
    record["wandb_id"] = before.get("wandb_id") or from_agent or record["wandb_id"]
    folder.write_config(job.config)
    folder.write("run.json", record | {"total_steps": run.data.total_steps})
    folder.set_status("running")
    if dataset.skipped:
        write_text(folder.path / "skipped.txt", dataset.skipped_list)
    return History(folder.metrics, state.rows, keep_test=not run.is_done), record["wandb_id"]


def _introduce(run: Run, network: nn.Module, hardware: Hardware, point: ResumePoint | None) -> None:
    summary.introduce(run.data, run.spec, network, hardware)
    if advice := too_small_a_batch(run, network, hardware):
        say(f"note: {advice}")
    if point:
        say("".join(f"note: {note}\n" for note in point.notes) + f"Resuming at step {run.state.step:,}.")
    elif run.folder.earlier.exists():
        say(f"note: there is no checkpoint, so this starts again. The figures so far are in {run.folder.shown}/earlier")


def _trainer(
    job: Job, run: Run, hardware: Hardware, module: Classifier, callbacks: list[Callback], loggers: list[Logger]
) -> Trainer:
    settings = run.settings.trainer
    return hardware.trainer(
        settings,
        [AtomicCheckpointIO()],
        has_own_code(job),
        callbacks=callbacks,
        logger=loggers,
        default_root_dir=run.folder.path,
        max_epochs=run.data.epochs,
        max_steps=run.data.total_steps if module.automatic_optimization else -1,  # which counts each optimiser's
        accumulate_grad_batches=settings.accumulate_grad_batches,
        gradient_clip_val=settings.gradient_clip_val,
        check_val_every_n_epoch=settings.check_val_every_n_epoch,
        log_every_n_steps=settings.log_every_n_steps,
    )


class _BestWeights(Callback):
    """Rank 0 reads them and hands them on, so that nodes need no shared disk."""

    def __init__(self, path: Path | None, scoring: Scoring) -> None:
        self._path, self._scoring, self.weights = path, scoring, "raw"

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        found = None
        if trainer.is_global_zero and self._path:
            spec, stored = checkpoint.load(weights_file(self._path))
            found = checkpoint.scored_weights(stored), stored["weights"], spec.temperature
        if found := trainer.strategy.broadcast(found):
            state, self.weights, self._scoring.temperature = found
            load_weights(pl_module, state, strict=False)


def _test(
    trainer: Trainer, module: Classifier, run: Run, scoring: Scoring, point: ResumePoint | None
) -> dict[str, Any]:
    """Score the best weights on the test split, or else on validation for the report. Gives what result.json holds."""
    data, state, dataset = run.data, run.state, run.data.dataset
    result: dict[str, Any] = {"val": state.best, "steps": state.step, "train_seconds": state.seconds}
    result |= {"images_per_second": state.images / state.seconds, "data_wait": state.seconds_waited / state.seconds}
    result["tta"] = run.settings.test.tta if dataset.test else "none"
    if split := dataset.test or dataset.val:
        path = run.folder.path if run.settings.callbacks.get("checkpointing") else None
        if point and dataset.val and not state.best:  # best.ckpt is lost, and no step was left that would save one
            path = point.path
        best = _BestWeights(path, scoring)
        trainer.callbacks.insert(0, best)  # type: ignore[attr-defined]
        data.scored = [(split, data.preprocessing)]
        trainer.test(module, datamodule=data, verbose=False)
        result |= {"weights": best.weights, "temperature": scoring.temperature}
    if dataset.test:
        result["test"] = scoring.outcomes["raw"].summary() | scoring.metric_values["raw"]
        run.write_row(trainer, run.publish(trainer, "evaluation", scoring.figures("raw", "test")))
        for logger in trainer.loggers:
            logger.finalize("success")
    monitor = run.settings.checkpoint
    result["monitor"] = {"name": monitor.monitor, "mode": monitor.direction, "value": state.best_value}
    return result | {"figures": state.latest}


def _conclude(job: Job, run: Run, scoring: Scoring, result: dict[str, Any], logger: Logger | None) -> None:
    if not is_first_rank():
        return
    data, state, dataset = run.data, run.state, run.data.dataset
    name, split = ("test", dataset.test) if dataset.test else ("val", dataset.val)
    outcomes = scoring.outcomes["raw"] if split else None
    mistakes, samples = worst_mistakes(split, outcomes), augmented_samples(data)
    if isinstance(logger, WandbRun):
        if outcomes:
            logger.log_classes(name, outcomes, data.classes)
        logger.log_images("mistakes", mistakes)
        logger.log_images("samples", samples)
    write_report(job, result, name, outcomes, data.classes, mistakes, samples)
    run.folder.set_status("finished", **result)
    if split:
        summary.show_scores(result, list(scoring.metric_values["raw"]))
    if state.step < data.total_steps:
        why = (
            "as a callback asked"
            if state.stopped_short_of
            else f"after {state.stale} validation(s) without a better one"
        )
        say(f"Stopped early, {why}.")
    summary.tell_of_speed(result, data)
    say(f"Run folder: {run.folder.shown}")
