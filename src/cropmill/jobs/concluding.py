"""How a training job ends: its best weights are scored, and the results are written."""

from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger

from cropmill.console import say
from cropmill.data.split import Split
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.job import Job
from cropmill.models.weights import load_weights
from cropmill.reports import summary
from cropmill.reports.predictions import prediction_file, scored_rows
from cropmill.reports.run import augmented_samples, worst_mistakes, write_report
from cropmill.reports.suspects import suspects_in
from cropmill.runs import checkpoint
from cropmill.runs.recovery import ResumePoint
from cropmill.runs.trained import weights_file
from cropmill.training.callbacks.scoring import Scoring
from cropmill.training.loggers.wandb import WandbRun
from cropmill.training.module import Classifier
from cropmill.training.run import Run
from cropmill.training.task import MultiLabel, task_of


class _BestWeights(Callback):
    """Rank 0 reads them and hands them on, so that nodes need no shared disk."""

    def __init__(self, path: Path | None, scoring: Scoring) -> None:
        self._path, self._scoring, self.weights = path, scoring, "raw"

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        found = None
        if trainer.is_global_zero and self._path:
            spec, stored = checkpoint.load(weights_file(self._path))
            found = checkpoint.scored_weights(stored), stored["weights"], spec.temperature, task_of(spec)
        if found := trainer.strategy.broadcast(found):
            state, self.weights, self._scoring.temperature, self._scoring.task = found
            load_weights(pl_module, state, strict=False)


def score_best(
    trainer: Trainer, module: Classifier, run: Run, scoring: Scoring, point: ResumePoint | None
) -> dict[str, Any]:
    """Score the best weights on the test split, or else on validation for the report. Gives what result.json holds."""
    run.data.check_scored()
    data, state, dataset, test = run.data, run.state, run.data.dataset, _test_split(run)
    result: dict[str, Any] = {"val": state.best, "steps": state.step, "train_seconds": state.seconds}
    result |= {"images_per_second": state.images / state.seconds, "data_wait": state.seconds_waited / state.seconds}
    result["tta"] = run.settings.test.tta if test else "none"
    result["parameters"] = sum(own.numel() for own in module.network.parameters())
    result |= {"probe_penalty": state.penalty} if state.penalty else {}
    result["train_top1"] = state.latest.get("train/top1")
    if split := test or dataset.val:
        path = run.folder.path if run.settings.callbacks.get("checkpointing") else None
        if point and dataset.val and not state.best:  # best.ckpt is lost, and no step was left that would save one
            path = point.path
        best = _BestWeights(path, scoring)
        trainer.callbacks.insert(0, best)  # type: ignore[attr-defined]
        data.scored = [(split, data.preprocessing)]
        trainer.test(module, datamodule=data, verbose=False)
        result |= {"weights": best.weights, "temperature": scoring.temperature}
        if isinstance(scoring.task, MultiLabel):
            result["thresholds"] = dict(zip(data.classes, scoring.task.thresholds, strict=True))
    if test:
        result["test"] = scoring.outcomes["raw"].summary() | scoring.metric_values["raw"]
        run.write_row(trainer, run.publish(trainer, "evaluation", scoring.figures("raw", "test")))
        for logger in trainer.loggers:
            logger.finalize("success")
    monitor = run.settings.checkpoint
    result["monitor"] = {"name": monitor.monitor, "mode": monitor.direction, "value": state.best_value}
    return result | {"figures": state.latest}


def conclude(job: Job, run: Run, scoring: Scoring, result: dict[str, Any], logger: Logger | None) -> None:
    if not is_first_rank():
        return
    data, state, dataset = run.data, run.state, run.data.dataset
    name, split = ("test", test) if (test := _test_split(run)) else ("val", dataset.val)
    outcomes = scoring.outcomes["raw"] if split else None
    mistakes, samples = worst_mistakes(split, outcomes), augmented_samples(data)
    if isinstance(logger, WandbRun):
        if outcomes:
            logger.log_classes(name, outcomes, data.classes)
        logger.log_images("mistakes", mistakes)
        logger.log_images("samples", samples)
    _write_predictions(run, scoring)
    suspects = suspects_in(run.folder.suspects, dataset.splits)
    write_report(job, result, name, outcomes, data.classes, mistakes, samples, suspects)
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
    if state.step and state.best and not state.best["step"]:
        say("No epoch beat the probe on validation, so the probe is kept.")
    if suspects:
        say("The likely wrong labels and the outliers are shown in report.html, and ranked in suspects.csv.")
    summary.tell_of_speed(result, data)
    say(f"Run folder: {run.folder.shown}")


def _write_predictions(run: Run, scoring: Scoring) -> None:
    """The validation images' are those of the pass that chose the weights, so they give exactly that score."""
    dataset, test = run.data.dataset, _test_split(run)
    scored = [("val", dataset.val, run.held_out), ("test", test, scoring.outcomes["raw"].answers() if test else None)]
    with prediction_file(run.folder.predictions) as add:
        for name, split, answers in scored:
            if split and answers is not None and len(answers) == len(split):
                add(scored_rows(scoring.task, split, answers, [name] * len(split)))


def _test_split(run: Run) -> Split | None:
    return run.data.dataset.test if run.settings.test.enabled else None
