"""The work of a training job: fit, test the best weights, and report."""

import os
from typing import Any

from pytorch_lightning import Trainer

from cropmill.errors import UserError
from cropmill.output import write_text
from cropmill.plugins import findable, outside_modules, refuse_untrusted
from cropmill.ranks import is_first_rank
from cropmill.runs import checkpoint, summary
from cropmill.runs.checkpoint import Card
from cropmill.runs.conductor import Conductor, State, place_trainer
from cropmill.runs.folder import RunFolder
from cropmill.runs.history import History
from cropmill.runs.job import Job
from cropmill.runs.journal import Journal
from cropmill.runs.record import fingerprint, updated_record
from cropmill.runs.report import augmented_samples, worst_mistakes, write_report
from cropmill.runs.starting import start_afresh, start_again
from cropmill.runs.trackers import TensorBoard, Tracker
from cropmill.runs.trained import code_named_by, read_weights
from cropmill.runs.wandb_run import WandbRun
from cropmill.settings import Settings
from cropmill.terminal import say
from cropmill.training.datamodule import ImageData
from cropmill.training.hardware import Hardware
from cropmill.training.module import Classifier
from cropmill.training.schedule import Schedule

COMPILE_MODEL_FROM = 20_000  # steps on a GPU; on a CPU, compiling a model has only lost time


def work(job: Job) -> None:
    folder, settings = job.folder, Settings.of(job.config)
    hardware = Hardware.choose(settings.trainer)
    hardware.take()
    if folder.last.exists():
        card, stored = checkpoint.load(folder.last)
        vouched_for = [*job.config["trust"], *outside_modules(job.config)]  # or the job wouldn't have started
        refuse_untrusted(code_named_by(card), str(folder.last), vouched_for, job.config_dir)
        state = State(**stored["state"])
        with findable(code_named_by(card), job.config_dir):
            data, network = start_again(settings, card, hardware.cores)
        del stored
    else:
        state, (data, card, network) = State(), start_afresh(job, settings, hardware.cores)
    data.train_order(0, hardware.ranks)  # refuses a batch size that the devices don't divide, before they start
    _refuse_clashes(settings, data, state)

    module = Classifier(network, settings, Schedule(settings.optim, data.total_steps, data.steps_per_epoch))
    module.first_batch = data.start = (state.epoch, state.batch)
    if _settle(job, data, hardware):
        network.compile()
    journal = _open_journal(job, data, hardware, state)
    summary.introduce(data, card, network, hardware)
    if state.step:
        say(f"Resuming at step {state.step:,}.")

    succeeded = False
    try:
        conductor = Conductor(module, data, card, state, journal)
        with conductor.handlers:  # a signal that comes after the last step lets the run finish
            _conclude(job, _fit(conductor, hardware, folder), conductor)
        succeeded = True
    finally:
        journal.end()
        if line := journal.tracker.finish(succeeded):
            say(line)


def _refuse_clashes(settings: Settings, data: ImageData, state: State) -> None:
    optim, model = settings.optim, settings.model
    needs_whole = {
        "optim.ema": optim.ema,
        "optim=muon": optim.name == "muon",
        "model.freeze": model.freeze or model.unfreeze,
        "trainer.gradient_clip_val": settings.trainer.gradient_clip_val,
    }
    for name in (name for name, used in needs_whole.items() if used and settings.trainer.strategy == "fsdp"):
        raise UserError(f"{name} needs whole weights on each device. Set trainer.strategy=ddp.")
    if settings.trainer.patience and data.dataset.val is None:
        raise UserError("trainer.patience needs validation images, and there are none. Raise data.val_fraction.")
    if state.step > data.total_steps:
        raise UserError(
            f"this run is at step {state.step:,}, past its new end, {data.total_steps:,}. Give it more epochs or steps."
        )
    if len(data.classes) < 2:
        raise UserError(
            f"{data.train_split.origin} has only the class '{data.classes[0]}'. Set "
            "data.root to the folder that holds the classes."
        )


def _settle(job: Job, data: ImageData, hardware: Hardware) -> bool:
    """Write the automatic choices into the config, so that other ranks and a resumed run keep them."""
    settings, config = data.settings, job.config
    repays = hardware.accelerator == "cuda" and data.total_steps >= COMPILE_MODEL_FROM
    compiles_model = repays if settings.model.compile is None else settings.model.compile
    config["model"]["compile"], config["data"]["compile"] = compiles_model, data.compiles
    config["optim"]["lr"], config["trainer"]["precision"] = settings.lr, hardware.precision
    os.environ.update(job.to_environment())
    return compiles_model


def _open_journal(job: Job, data: ImageData, hardware: Hardware, state: State) -> Journal:
    folder, logger = job.folder, data.settings.logger
    if not is_first_rank():
        return Journal(folder, None, Tracker())
    before, now = folder.read("run.json"), fingerprint(data.dataset)
    if state.step and before.get("data_fingerprint", now) != now:
        raise UserError(
            f"the images in {data.train_split.origin} aren't those that this run "
            "began with: some were added, removed or "
            f"changed. Restore them, or start a new run with model.init_from={folder.shown}."
        )
    record = updated_record(job, before, now, str(hardware), sorted(data.cached_splits))
    record["wandb_id"] = (
        before.get("wandb_id") or os.environ.get("WANDB_RUN_ID") or record["wandb_id"]
    )  # a sweep agent's
    folder.write_config(job.config)
    folder.write("run.json", record)
    folder.set_status("running")
    if data.dataset.skipped:
        write_text(folder.path / "skipped.txt", data.dataset.skipped_list)
    history = History(folder.metrics, state.rows)
    if logger.name == "tensorboard":
        return Journal(folder, history, TensorBoard(folder.path / "tensorboard", state.step))
    return Journal(folder, history, WandbRun(job, logger, record["wandb_id"]) if logger.name == "wandb" else Tracker())


def _fit(conductor: Conductor, hardware: Hardware, folder: RunFolder) -> Trainer:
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
        resumed = folder.last if conductor.state.step else None
        trainer.fit(conductor.module, data, ckpt_path=resumed, weights_only=True)
        conductor.journal.end()
    return trainer


class _BestWeights(Classifier):
    """The first rank reads them and hands them on, so that nodes need no shared disk."""

    def __init__(self, card: Card, settings: Settings, folder: RunFolder) -> None:
        super().__init__(card.architecture.build(), settings)
        self._folder, self.weights = folder, "raw"

    def setup(self, stage: str) -> None:
        found = read_weights(self._folder.path)[1:] if self.trainer.is_global_zero else None
        state, self.weights = self.trainer.strategy.broadcast(found)  # type: ignore[misc]
        self.network.load_state_dict(state)


def _conclude(job: Job, trainer: Trainer, conductor: Conductor) -> None:
    data, state, journal, folder = conductor.data, conductor.state, conductor.journal, job.folder
    dataset, settings = data.dataset, data.settings
    name, split = ("test", dataset.test) if dataset.test else ("val", dataset.val)
    result: dict[str, Any] = {
        "val": state.best,
        "train_seconds": state.seconds,
        "images_per_second": state.images / state.seconds,
        "data_wait": state.seconds_waited / state.seconds,
        "steps": state.step,
        "tta": settings.test.tta,
    }
    place, outcomes = conductor.place(), None
    if split:
        best = _BestWeights(conductor.card, settings, folder)
        data.scored = [(split, data.preprocessing)]
        trainer.test(best, datamodule=data, verbose=False)
        outcomes, result["weights"] = best.outcomes["raw"], best.weights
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
