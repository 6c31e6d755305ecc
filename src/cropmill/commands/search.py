"""Adaptive search: Optuna proposes each job's settings, and prunes the jobs that fall behind."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import mean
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
from cropmill.commands.sweep import conclude, parallel_of, run_jobs
from cropmill.config.compose import compose_leniently, flattened
from cropmill.config.idle import differences, given_keys, key_of, refuse_idle
from cropmill.config.settings import Settings
from cropmill.config.trust import refuse_untrusted
from cropmill.console import say
from cropmill.errors import UserError
from cropmill.launch.job import Hooks, Job
from cropmill.launch.origin import rebased
from cropmill.launch.slots import Slots
from cropmill.launch.supervisor import Worker
from cropmill.reports.effects import command_of
from cropmill.runs.folder import RunFolder, monitored_value
from cropmill.runs.history import monitored, read_history
from cropmill.runs.identity import PATHS, REPEATS

STUDY = "study.log"
RANDOM_TRIALS = 5  # before the sampler and the pruner have anything to go by
INVALID, MOST_INVALID = "invalid", 30  # such trials don't run, and don't count


@dataclass(frozen=True)
class SearchSettings:
    space: dict[str, str]
    trials: Count = 20
    pruning: bool = True
    repeats: list[list[str]] = field(default_factory=lambda: [[]])  # a trial runs once with each of these overrides


def template_of(jobs: Sequence[Job]) -> Job:
    """The job that each trial varies. If there are several, they are a trial's seeds or folds."""
    job, repeats = jobs[0], differences([own.overrides for own in jobs])
    for key in {key_of(word) for words in repeats for word in words} - {*REPEATS}:
        raise UserError(
            f"a search sweeps only over seed and data.fold. To try values, write search.space.{key}=choice(...)."
        )
    search = dict(job.config["search"])
    if not isinstance(search.get("space"), dict):
        raise UserError(
            'a search needs something to vary. Add, for example, "search.space.optim.lr=interval(0.01,0.5)".'
        )
    search["space"] = {key: str(value) for key, value in flattened(search["space"]).items() if value is not None}
    search |= {"repeats": repeats} if len(jobs) > 1 else {}
    job.config["search"] = asdict(checked(SearchSettings, search, "search"))
    job.config["overrides"], job.path = (
        [word for word in job.overrides if word not in repeats[0]],
        job.sweep or job.path,
    )
    return job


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
        given = given_keys([*template.overrides, *self._settings.repeats[0]])
        for key in (key for key in given[given.index("from") if "from" in given else 0 :] if key in self._space):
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
        self._trials: dict[str, optuna.Trial] = {}  # by their jobs' folders
        self._seen: dict[str, int] = {}

    def run(self, stored_job: Callable[[RunFolder], Job]) -> int:
        """Only the winner is scored on the test, so that the test has chosen nothing."""
        count, template = self._settings.trials * len(self._settings.repeats), self._template
        slots = Slots(parallel_of(template), count, [template.config["trainer"]])
        stop = run_jobs(self._jobs(stored_job), count, slots, self._watch, self._ended)
        best = self._study.best_trial if self._study.get_trials(False, [TrialState.COMPLETE]) else None
        if best and not stop and template.config["test"]["enabled"]:
            jobs = [
                stored_job(folder) for folder in self._folders(best.number) if not folder.config()["test"]["enabled"]
            ]
            for job in jobs:
                job.config["test"]["enabled"], job.name = True, "the best trial, on the test"
            stop = run_jobs(jobs, len(jobs), Slots())
        status = conclude(self._folder, stop)
        if best:
            say(f"The best trial is {best.number}: {command_of(self._folders(best.number)[0])}")
        return status

    def _folders(self, trial: int) -> list[RunFolder]:
        count = len(self._settings.repeats)
        return [RunFolder(self._folder / (f"{trial}-{n}" if count > 1 else str(trial))) for n in range(count)]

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
                        compose_leniently(
                            "train", self._overrides(words + self._settings.repeats[0]), self._template.config_dir
                        )[1],
                    )
                )
            except UserError as error:
                errors.append(error)
        if not tried:
            raise errors[0]
        refuse_idle(tried)

    def _jobs(self, stored_job: Callable[[RunFolder], Job]) -> Iterator[Job]:
        for old in self._study.get_trials(states=[TrialState.RUNNING]):
            trial = optuna.Trial(self._study, old._trial_id)
            jobs = [stored_job(job.folder) if job.folder.config_file.exists() else job for job in self._new_jobs(trial)]
            yield from self._started([job for job in jobs if job.folder.status != "finished"], trial)
            self._settle(trial)
        invalid_in_a_row = 0
        while sum(INVALID not in trial.user_attrs for trial in self._study.get_trials(False)) < self._settings.trials:
            trial = self._study.ask(self._space)
            try:
                jobs, invalid_in_a_row = self._new_jobs(trial), 0
            except UserError as error:
                trial.set_user_attr(INVALID, str(error))
                self._study.tell(trial, state=TrialState.PRUNED)  # the sampler learns from these, and not from failures
                say(f"Trial {trial.number} is skipped: {error}")
                if (invalid_in_a_row := invalid_in_a_row + 1) == MOST_INVALID:
                    raise UserError(f"{MOST_INVALID} trials in a row were invalid. Narrow search.space.") from None
            else:
                yield from self._started(jobs, trial)

    def _started(self, jobs: Sequence[Job], trial: optuna.Trial) -> Iterator[Job]:
        """Once a trial is pruned or has failed, the rest of its jobs don't start."""
        for job in jobs:
            if self._is_open(trial):
                self._trials[job.path], job.config["test"]["enabled"] = trial, False
                job.claim()
                yield job

    def _is_open(self, trial: optuna.Trial) -> bool:
        return self._study.get_trials(False)[trial.number].state is TrialState.RUNNING

    def _overrides(self, words: list[str]) -> list[str]:
        return [word for word in self._template.overrides if key_of(word) not in given_keys(words)] + words

    def _new_jobs(self, trial: optuna.Trial) -> list[Job]:
        template, jobs = self._template, []
        for folder, repeat in zip(self._folders(trial.number), self._settings.repeats, strict=True):
            words = _words(trial.params) + repeat
            config = rebased(
                compose_leniently("train", self._overrides(words), template.config_dir)[0], template.config_dir
            )
            for group, key in (path.split(".") for path in PATHS):  # as absolute as they were when the search began
                if key in template.config[group] and not {group, f"{group}.{key}"} & self._space.keys():
                    config[group][key] = template.config[group][key]
            refuse_untrusted(config, str(self._folder), template.trusted, template.config_dir)
            Settings.of(config)
            jobs.append(
                replace(
                    template,
                    path=str(folder.path),
                    config=config,
                    sweep=str(self._folder),
                    name=" ".join(words),
                    hooks=Hooks(),
                )
            )
        return jobs

    def _report(self, job: Job) -> bool:
        """Tell the trial of any new validations of its first job, and say whether there were some."""
        metrics, trial = job.folder.metrics, self._trials[job.path]
        if job.folder != self._folders(trial.number)[0] or not self._is_open(trial):
            return False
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
        trial = self._trials[worker.job.path]
        if not worker.pruned and (not self._is_open(trial) or (self._report(worker.job) and trial.should_prune())):
            worker.prune()

    def _ended(self, worker: Worker) -> None:
        self._report(worker.job)
        self._settle(self._trials[worker.job.path])

    def _settle(self, trial: optuna.Trial) -> None:
        """A trial's value is the mean of its jobs'. An interrupted one stays open, and is resumed with the search."""
        results = [folder.result for folder in self._folders(trial.number)]
        statuses = {result.get("status") for result in results}
        if not self._is_open(trial):
            return
        if statuses & {"pruned", "failed"}:
            self._study.tell(trial, state=TrialState.PRUNED if "pruned" in statuses else TrialState.FAIL)
        elif statuses == {"finished"}:
            values = [value for value in map(monitored_value, results) if value is not None]
            if len(values) < len(results):
                raise UserError("a search needs validation images, and there are none. Raise data.val_fraction.")
            self._study.tell(trial, mean(values))


def _words(params: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in params.items()]
