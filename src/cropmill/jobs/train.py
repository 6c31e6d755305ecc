"""The work of a training job: prepare, fit, test the best weights, and report."""

import os
import shlex
import time
from contextlib import nullcontext, suppress
from dataclasses import replace

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from torch import nn

from cropmill.arguments import locate
from cropmill.config.settings import Settings
from cropmill.config.trust import findable, outside_names, refuse_untrusted
from cropmill.console import say
from cropmill.errors import UserError
from cropmill.files import write_text
from cropmill.jobs.clashes import RefuseIdleOptimKeys, refuse_clashes
from cropmill.jobs.concluding import conclude, score_best
from cropmill.jobs.speed import compiles_model, has_own_code, speedups, too_small_a_batch
from cropmill.jobs.starting import start_afresh, start_again
from cropmill.jobs.transfer import prepare, refuse_idle_cache
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.job import Job
from cropmill.launch.record import record_attempt
from cropmill.launch.sharing import share_nothing
from cropmill.launch.signals import on_stop
from cropmill.models.cut import class_token_only
from cropmill.reports import summary
from cropmill.runs.code import OwnCode, changes_in
from cropmill.runs.history import History
from cropmill.runs.recovery import ResumePoint, keep_earlier, resume_point
from cropmill.runs.signatures import save_signatures
from cropmill.runs.state import State
from cropmill.runs.trained import code_named_by
from cropmill.training.assembly import build_callbacks, build_logger, build_module, in_order
from cropmill.training.callbacks.checkpointing import AtomicCheckpointIO
from cropmill.training.callbacks.probing import KeepingProbe
from cropmill.training.callbacks.scoring import Scoring
from cropmill.training.callbacks.stopping import Agreeing
from cropmill.training.hardware import Hardware
from cropmill.training.loggers.csv import MetricsFile
from cropmill.training.loggers.wandb import WandbRun
from cropmill.training.loggers.wandb_names import run_id_for, settle_names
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
    settings = replace(settings, logger=settle_names(job, settings.logger))
    point = resume_point(job.folder)
    run, network = _start(job, settings, hardware, point)

    module, callbacks = build_module(job, run, network), build_callbacks(run)
    if type(module).forward is not Classifier.forward:
        run.spec = replace(run.spec, module=run.settings.module)
    configures_itself = type(module).configure_optimizers is not Classifier.configure_optimizers
    if configures_itself:
        callbacks["idle keys"] = RefuseIdleOptimKeys(job, run)
    scoring, agreeing = Scoring(run.settings, run.task), Agreeing(run)
    if faster := speedups(job, run, network, hardware):
        callbacks["speedups"] = faster
    _settle(job, run, hardware)
    code = _own_code(job, run)
    history, wandb_id = _open_folder(job, run, hardware, point, code) if is_first_rank() else (None, "")
    logger = build_logger(job, run, wandb_id)
    _introduce(run, network, hardware, point)
    if configures_itself:
        say("note: the module has its own configure_optimizers, which may replace the optimiser above")

    ending = None
    try:
        penalty = None if run.is_done else prepare(job, run, module, hardware, point)
        if run.settings.model.probe:
            callbacks["probe"] = KeepingProbe(run, penalty)
        loggers = [*filter(None, [logger]), MetricsFile(run, history)]
        trainer = _trainer(job, run, hardware, module, in_order(run, callbacks, scoring, agreeing, history), loggers)
        with on_stop(agreeing.receive):
            if not run.is_done:
                trainer.fit(module, run.data, ckpt_path=point and point.path, weights_only=True)
            with class_token_only(network) if module.cut else nullcontext():
                module.cut = None  # the test runs all the stages, on images
                result = score_best(trainer, module, run, scoring, point)
            conclude(job, run, scoring, result, logger)
    except BaseException as error:
        ending = error
        raise
    finally:
        if isinstance(logger, WandbRun) and (line := logger.finish(ending)):
            say(line)
    if settings.logger.kind == "tensorboard":
        say(f"To see the curves: tensorboard --logdir {shlex.quote(f'{job.folder.shown}/tensorboard')}")


def _start(job: Job, settings: Settings, hardware: Hardware, point: ResumePoint | None) -> tuple[Run, nn.Module]:
    started = time.perf_counter()
    if point:
        refuse_idle_cache(job, settings)
        refuse_untrusted(code_named_by(point.spec), str(point.path), job.trusted, job.config_dir)
        with findable(code_named_by(point.spec), job.config_dir):
            data, spec, network = start_again(settings, point.spec, job.folder, hardware)
    else:
        data, spec, network = start_afresh(job, settings, hardware)
    run = Run(data, job.folder, spec, point.state if point else State())
    if settings.tiers and not point:  # choosing among them may have been most of the work
        run.state.seconds = time.perf_counter() - started
    run.weights, run.held_out = (point.weights, point.held_out) if point else ("raw", None)
    data.start, data.caching.is_in_sweep = (run.state.epoch, run.state.batch), bool(job.sweep)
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


def _own_code(job: Job, run: Run) -> OwnCode:
    """The optimiser and the scheduler are made only once fitting starts, so their modules are imported here."""
    names = outside_names(job.config)
    for name in names:
        with suppress(UserError):  # reported where it is used
            locate(name)
    code = OwnCode(names)
    if run.state.step and not job.accepts_changes and (change := changes_in(code, run.folder)):
        raise UserError(f"{change}. Restore it or, to go on with the new code, resume with accept_changes=true.")
    return code


def _open_folder(
    job: Job, run: Run, hardware: Hardware, point: ResumePoint | None, code: OwnCode
) -> tuple[History, str]:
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
    record = record_attempt(job, before, code, {"hardware": str(hardware), "cached": sorted(run.data.caching.splits)})
    record = {"data_fingerprint": dataset.provenance.fingerprint, "wandb_id": run_id_for(job)} | record
    record |= {"wandb_project": run.settings.logger.project} if run.settings.logger.kind == "wandb" else {}
    folder.write_config(job.config)
    folder.write("run.json", record | {"total_steps": run.data.total_steps})
    folder.set_status("running")
    if dataset.skipped:
        write_text(folder.path / "skipped.txt", dataset.skipped_list)
    return History(folder.metrics, state.rows, not run.is_done, run.task.figures), record["wandb_id"]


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
        **{"num_sanity_val_steps": 0 if run.state.penalty else -1} if run.settings.model.probe else {},
    )
