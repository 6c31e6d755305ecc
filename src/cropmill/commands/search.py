"""Adaptive search: Optuna proposes each job's settings, and prunes the jobs that fall behind."""

import signal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Transformer
from hydra.errors import HydraException
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from cropmill.arguments import Count, checked
from cropmill.commands.sweep import run_sweep
from cropmill.config.compose import compose_leniently
from cropmill.config.idle import refuse_idle
from cropmill.config.settings import Settings
from cropmill.config.trust import outside_modules, refuse_untrusted
from cropmill.console import say
from cropmill.errors import UserError
from cropmill.launch.job import Job
from cropmill.launch.supervisor import Worker
from cropmill.runs.folder import RunFolder
from cropmill.runs.history import monitored, read_history
from cropmill.system import send_signal

STUDY = "study.log"
RANDOM_TRIALS = 5  # before the sampler and the pruner have anything to go by
INVALID, MOST_INVALID = "invalid", 30  # such trials don't run, and don't count


@dataclass(frozen=True)
class SearchSettings:
    trials: Count
    space: dict[str, str]
    pruning: bool = True


def distribution(key: str, sweep: str) -> BaseDistribution:
    """From Hydra's `interval(0, 1)`, `tag(log, interval(...))`, `choice(...)` or `range(...)`."""
    try:
        override = OverridesParser.create().parse_override(f"{key}={sweep}")
        interval = override.value()
        if isinstance(interval, IntervalSweep):
            kind: Any = IntDistribution if isinstance(interval.start, int) else FloatDistribution
            return kind(interval.start, interval.end, log="log" in interval.tags)
        return CategoricalDistribution(list(map(str, override.sweep_iterator(Transformer.str))))
    except (HydraException, ValueError) as error:
        raise UserError(
            f"search.space gives {key} '{sweep}'. Write choice(a,b), interval(0,1) or tag(log,interval(1e-3,1))."
        ) from error


class Search:
    """`template` is the job that each trial varies. Its folder holds the study and the trials."""

    def __init__(self, template: Job) -> None:
        self._template, self._folder = template, Path(template.path)
        self._settings = checked(SearchSettings, template.config["search"], "search")
        self._space = {key: distribution(key, sweep) for key, sweep in self._settings.space.items()}
        for key in filter(template.was_given, self._space):
            raise UserError(f"{key} is both set and searched. Leave it out of the command, or of search.space.")
        self._monitor = Settings.of(template.config).checkpoint
        self._refuse_idle_keys()
        self._folder.mkdir(parents=True, exist_ok=True)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        path = str(self._folder / STUDY)
        storage = JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path)))  # which works on NFS too
        pruner = optuna.pruners.MedianPruner(RANDOM_TRIALS) if self._settings.pruning else optuna.pruners.NopPruner()
        self._study = optuna.create_study(
            storage=storage,
            study_name="search",
            direction="maximize" if self._monitor.sign > 0 else "minimize",
            pruner=pruner,
            load_if_exists=True,
        )
        seed = (template.config["seed"] + len(self._study.trials)) % 2**32  # or a resumed search would repeat itself
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        self._trials: dict[str, optuna.Trial] = {}
        self._seen: dict[str, int] = {}

    def run(self, stored_job: Callable[[RunFolder], Job]) -> int:
        return run_sweep(
            self._folder, self._jobs(stored_job), self._template.config["sweep"]["parallel"], self._watch, self._ended
        )

    def _refuse_idle_keys(self) -> None:
        """Compose each of the choices once. A key must take effect in some of them, and one of them must compose."""
        space: dict[str, Any] = self._space
        values = {key: getattr(own, "choices", None) or (own.low, own.high) for key, own in space.items()}
        tried, errors = [], []
        for turn in range(min(max(map(len, values.values()), default=1), MOST_INVALID)):
            words = _words({key: own[turn % len(own)] for key, own in values.items()})
            try:
                tried.append(
                    (
                        [str(turn)],
                        compose_leniently("train", self._template.overrides + words, self._template.config_dir)[1],
                    )
                )
            except UserError as error:
                errors.append(error)
        if not tried:
            raise errors[0]
        refuse_idle(tried)

    def _jobs(self, stored_job: Callable[[RunFolder], Job]) -> Iterator[Job]:
        for old in self._study.get_trials(states=[TrialState.RUNNING]):
            folder = RunFolder(self._folder / str(old.number))
            trial = optuna.Trial(self._study, old._trial_id)
            yield self._started(stored_job(folder) if folder.config_file.exists() else self._new_job(trial), trial)
        invalid_in_a_row = 0
        while sum(INVALID not in trial.user_attrs for trial in self._study.get_trials(False)) < self._settings.trials:
            trial = self._study.ask(self._space)
            try:
                job, invalid_in_a_row = self._new_job(trial), 0
            except UserError as error:
                trial.set_user_attr(INVALID, str(error))
                self._study.tell(trial, state=TrialState.PRUNED)  # the sampler learns from these, and not from failures
                say(f"Trial {trial.number} is skipped: {error}")
                if (invalid_in_a_row := invalid_in_a_row + 1) == MOST_INVALID:
                    raise UserError(f"{MOST_INVALID} trials in a row were invalid. Narrow search.space.") from None
            else:
                yield self._started(job, trial)

    def _started(self, job: Job, trial: optuna.Trial) -> Job:
        self._trials[job.path] = trial
        job.name = " ".join(_words(trial.params))
        return job

    def _new_job(self, trial: optuna.Trial) -> Job:
        template = self._template
        overrides = [*template.overrides, *_words(trial.params)]
        config, _ = compose_leniently("train", overrides, template.config_dir)
        for group, key in ("data", "root"), ("model", "init_from"):  # as absolute as they were when the search began
            if not {group, f"{group}.{key}"} & self._space.keys():
                config[group][key] = template.config[group][key]
        refuse_untrusted(
            config,
            str(self._folder),
            [*template.config["trust"], *outside_modules(template.config)],
            template.config_dir,
        )
        Settings.of(config)
        job = Job(
            "train",
            str(self._folder / str(trial.number)),
            config,
            template.config_dir,
            str(self._folder),
            env=template.env,
        )
        job.claim()
        return job

    def _report(self, job: Job) -> bool:
        """Tell the trial of any new validations, and say whether there were some."""
        metrics, trial = job.folder.metrics, self._trials[job.path]
        size = metrics.stat().st_size if metrics.exists() else 0
        if size == self._seen.get(job.path, 0):
            return False
        self._seen[job.path] = size
        values = (monitored(row, self._monitor.monitor, self._monitor.sign) for row in read_history(metrics))
        scores = [value for value in values if value is not None]
        told = len(self._study.trials[trial.number].intermediate_values)
        for number, value in enumerate(scores[told:], told):
            trial.report(value, number)
        return len(scores) > told

    def _watch(self, worker: Worker) -> None:
        if not worker.pruned and self._report(worker.job) and self._trials[worker.job.path].should_prune():
            worker.pruned = True
            send_signal(worker.process, signal.SIGTERM)

    def _ended(self, worker: Worker) -> None:
        """An interrupted trial stays open, and is resumed with the search."""
        self._report(worker.job)
        trial, result = self._trials[worker.job.path], worker.job.folder.result
        if result["status"] == "finished":
            if worker.job.best_value is None:
                raise UserError("a search needs validation images, and there are none. Raise data.val_fraction.")
            self._study.tell(trial, worker.job.best_value)
        elif result["status"] != "interrupted":
            self._study.tell(trial, state=TrialState.PRUNED if worker.pruned else TrialState.FAIL)


def _words(params: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in params.items()]
