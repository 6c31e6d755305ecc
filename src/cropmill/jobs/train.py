"""The work of a training job: fit, test the best weights, and report."""

import os
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from cropmill.files import write_text
from cropmill.config.trust import findable, outside_modules, refuse_untrusted
from cropmill.launch.cluster import is_first_rank
from cropmill.reports import summary
from cropmill.runs.checkpoint import Card
from cropmill.jobs.clashes import refuse_clashes
from cropmill.runs.conductor import Conductor, State, is_done, place_trainer
from cropmill.runs.folder import RunFolder
from cropmill.runs.history import History
from cropmill.launch.job import Job
from cropmill.runs.journal import Journal
from cropmill.launch.record import updated_record
from cropmill.runs.recovery import ResumePoint, keep_earlier, resume_point
from cropmill.reports.run import augmented_samples, worst_mistakes, write_report
from cropmill.jobs.starting import start_afresh, start_again
from cropmill.runs.trackers import TensorBoard, Tracker
from cropmill.runs.trained import code_named_by, read_weights
from cropmill.jobs.training_images import save_signatures
from cropmill.training.loggers.wandb import WandbRun, refuse_what_wandb_would
from cropmill.config.settings import Settings
from cropmill.console import say
from cropmill.training.datamodule import ImageData
from cropmill.training.hardware import Hardware
from cropmill.training.module import Classifier
from cropmill.training.schedule import Schedule

COMPILE_MODEL_FROM = 20_000  # steps on a GPU; on a CPU, compiling a model has only lost time


def work(job: Job) -> None:
    folder, settings = job.folder, Settings.of(job.config)
    hardware = Hardware.choose(settings.trainer)
    hardware.take()
    refuse_what_wandb_would(settings.logger)
    if point := resume_point(folder):
        vouched_for = [*job.config["trust"], *outside_modules(job.config)]  # or the job wouldn't have started
        refuse_untrusted(code_named_by(point.card), str(point.path), vouched_for, job.config_dir)
        with findable(code_named_by(point.card), job.config_dir):
            state, (data, card, network) = (
                State(**point.state),
                start_again(settings, point.card, folder, hardware.cores),
            )
    else:
        state, (data, card, network) = State(), start_afresh(job, settings, hardware.cores)
    settings = data.settings
    data.train_order(0, hardware.ranks)  # refuses a batch size that the devices don't divide, before they start
    refuse_clashes(data, state.step)

    module = Classifier(network, settings, Schedule(settings.optim, data.total_steps, data.steps_per_epoch))
    module.first_batch = data.start = (state.epoch, state.batch)
    if _settle(job, data, hardware):
        network.compile()
    journal = _open_journal(job, data, hardware, state, lost_steps=not point or point.path != folder.last)
    summary.introduce(data, card, network, hardware)
    if point:
        say("".join(f"note: {note}\n" for note in point.notes) + f"Resuming at step {state.step:,}.")
    elif folder.earlier.exists():
        say(f"note: there is no checkpoint, so this starts again. The figures so far are in {folder.shown}/earlier")

    succeeded = False
    try:
        conductor = Conductor(module, data, card, state, journal)
        with conductor.handlers:  # a signal that comes after the last step lets the run finish
            _conclude(job, _fit(conductor, hardware, folder, point and point.path), conductor, point)
        succeeded = True
    finally:
        journal.end()
        if line := journal.tracker.finish(succeeded):
            say(line)


def _settle(job: Job, data: ImageData, hardware: Hardware) -> bool:
    """Write the automatic choices into the config, so that other ranks and a resumed run keep them."""
    settings, config = data.settings, job.config
    repays = hardware.accelerator == "cuda" and data.total_steps >= COMPILE_MODEL_FROM
    compiles_model = repays if settings.model.compile is None else settings.model.compile
    config["model"]["compile"], config["data"]["compile"] = compiles_model, data.compiles
    config["optim"]["lr"], config["trainer"]["precision"] = settings.lr, hardware.precision
    os.environ.update(job.to_environment())
    return compiles_model


def _open_journal(job: Job, data: ImageData, hardware: Hardware, state: State, lost_steps: bool) -> Journal:
    folder, logger = job.folder, data.settings.logger
    if not is_first_rank():
        return Journal(folder, None, Tracker())
    before, provenance = folder.read("run.json"), data.dataset.provenance
    assert provenance is not None
    goes_on = not is_done(state, data)
    if goes_on:
        keep_earlier(folder, lost_steps)
    if not state.step:
        before.pop("data_fingerprint", None)
    if not (state.step and folder.signatures.exists()):
        save_signatures(folder, provenance)
    record = updated_record(job, before, provenance.fingerprint, str(hardware), sorted(data.cached_splits))
    record["wandb_id"] = (
        before.get("wandb_id") or os.environ.get("WANDB_RUN_ID") or record["wandb_id"]
    )  # a sweep agent's
    folder.write_config(job.config)
    folder.write("run.json", record)
    folder.set_status("running")
    if data.dataset.skipped:
        write_text(folder.path / "skipped.txt", data.dataset.skipped_list)
    history = History(folder.metrics, state.rows, keep_test=goes_on)
    if logger.name == "tensorboard":
        return Journal(folder, history, TensorBoard(folder.path / "tensorboard", state.step))
    return Journal(folder, history, WandbRun(job, logger, record["wandb_id"]) if logger.name == "wandb" else Tracker())


def _fit(conductor: Conductor, hardware: Hardware, folder: RunFolder, resumed: Path | None) -> Trainer:
    data, settings = conductor.data, conductor.settings.trainer
    trainer = hardware.trainer(
        settings,
        callbacks=[conductor],
        default_root_dir=folder.path,
        max_epochs=data.epochs,
        max_steps=data.total_steps,
        accumulate_grad_batches=settings.accumulate_grad_batches,
        gradient_clip_val=settings.gradient_clip_val,
        check_val_every_n_epoch=settings.check_val_every_n_epoch,
        reload_dataloaders_every_n_epochs=1,  # the same loaders; Lightning only takes their lengths again
    )
    if not conductor.is_done:
        place_trainer(trainer, conductor.state)
        trainer.fit(conductor.module, data, ckpt_path=resumed, weights_only=True)
        conductor.journal.end()
    return trainer


class _BestWeights(Classifier):
    """The first rank reads them and hands them on, so that nodes need no shared disk."""

    def __init__(self, card: Card, settings: Settings, path: Path) -> None:
        super().__init__(card.architecture.build(), settings)
        self._path, self.weights = path, "raw"

    def setup(self, stage: str) -> None:
        found = None
        if self.trainer.is_global_zero:
            card, state, weights = read_weights(self._path)
            found = state, weights, card.temperature
        state, self.weights, self.temperature = self.trainer.strategy.broadcast(found)  # type: ignore[misc]
        self.network.load_state_dict(state)


def _conclude(job: Job, trainer: Trainer, conductor: Conductor, point: ResumePoint | None) -> None:
    data, state, journal, folder = conductor.data, conductor.state, conductor.journal, job.folder
    dataset, settings = data.dataset, data.settings
    name, split = ("test", dataset.test) if dataset.test else ("val", dataset.val)
    result: dict[str, Any] = {
        "val": state.best,
        "train_seconds": state.seconds,
        "images_per_second": state.images / state.seconds,
        "data_wait": state.seconds_waited / state.seconds,
        "steps": state.step,
        "tta": settings.test.tta if dataset.test else "none",
    }
    place, outcomes = conductor.place(), None
    if split:
        is_lost = point and dataset.val and not state.best  # and no step was left to take, which would have saved one
        best = _BestWeights(conductor.card, settings, point.path if point and is_lost else folder.path)
        data.scored = [(split, data.preprocessing)]
        trainer.test(best, datamodule=data, verbose=False)
        outcomes, result["weights"] = best.outcomes["raw"], best.weights
        result["temperature"] = best.temperature
    if not is_first_rank():
        return
    mistakes, samples = worst_mistakes(split, outcomes), augmented_samples(data)
    if outcomes:
        if name == "test":
            result["test"] = outcomes.summary()
            journal.scored(place, {"test": result["test"]})
        journal.tracker.log_classes(name, outcomes, data.classes)
        journal.tracker.log_images("mistakes", mistakes)
    journal.tracker.log_images("samples", samples)
    write_report(job, result, name, outcomes, data.classes, mistakes, samples)
    folder.set_status("finished", **result)
    if split:
        summary.show_scores(result)
    if state.step < data.total_steps:
        say(f"Stopped early, after {state.stale} validation(s) without a better one.")
    summary.tell_of_speed(result, data)
    say(f"Run folder: {folder.shown}")
