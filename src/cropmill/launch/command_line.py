"""From a command line to its jobs. Hydra composes them, and nothing is written until a command starts one."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus, configure_log, env_override, setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override

from cropmill.config.compose import idle_in, resolved, task_overrides
from cropmill.config.idle import key_of, no_effect, refuse_idle
from cropmill.config.loader import ConfigLoader
from cropmill.config.trust import also_found_in
from cropmill.errors import UserError
from cropmill.files import given_path, write_text
from cropmill.launch.job import Hooks, Job
from cropmill.launch.origin import rebased


class Launch:
    def __init__(
        self, command: str, config_name: str, overrides: Sequence[str], config_dir: str | None, sweeps: bool
    ) -> None:
        version.setbase("1.3")
        setup_globals()
        self._command, self._config_name, self._config_dir = command, config_name, config_dir
        self._loader = ConfigLoader(config_dir)
        self._parser = OverridesParser.create(self._loader)
        self.sweeps, self.is_recorded = sweeps, False
        self.master = self._compose(overrides)
        if self.master.hydra.mode is RunMode.MULTIRUN and not sweeps:  # a config file asks for a sweep
            self.sweeps = True
            self.master = self._compose(overrides)
        with flag_override(self.master.hydra, "readonly", False):
            self.master.hydra.mode = RunMode.MULTIRUN if self.sweeps else RunMode.RUN
        self._refuse_idle_hydra_keys(list(map(key_of, overrides)))
        self.callbacks, self.returned = Callbacks(), JobReturn(status=JobStatus.FAILED)  # of the job that ended last

    def uses_plugin(self, kinds: Sequence[str] = ("launcher", "sweeper")) -> bool:
        return self.sweeps and any(self.master.hydra.runtime.choices[f"hydra/{kind}"] != "basic" for kind in kinds)

    def jobs(self) -> list[Job]:
        jobs, idle = [], []
        for composed in self._each_composed():
            own = composed.hydra
            HydraConfig.instance().set_config(composed)
            with flag_override(own, ["readonly", "struct"], False):
                sweep = given_path(own.sweep.dir).absolute() if self.sweeps else None
                own.runtime.output_dir = str(
                    sweep / str(own.sweep.subdir) if sweep else given_path(own.run.dir).absolute()
                )
            HydraConfig.instance().set_config(composed)
            env = {str(name): str(value) for name, value in own.job.env_set.items()}
            with env_override(env):
                config = rebased(resolved(composed, own), self._config_dir)
            job = Job(self._command, own.runtime.output_dir, config, self._config_dir, sweep and str(sweep), env=env)  # type: ignore[arg-type]
            job.hooks = _HydraHooks(self, job, composed)
            jobs.append(job)
            idle.append((job.overrides, idle_in(self._command, composed, config)))
        if not jobs[0].config.get("search"):  # which judges them together with the keys that it varies
            refuse_idle(idle)
        return jobs

    @contextmanager
    def with_callbacks(self) -> Iterator[None]:
        configure_log(self.master.hydra.hydra_logging, self.master.hydra.verbose)
        with also_found_in(self._config_dir):
            self.callbacks = callbacks = Callbacks(self.master)
        about: dict[str, Any] = {"config": self.master, "config_name": self._config_name}
        (callbacks.on_multirun_start if self.sweeps else callbacks.on_run_start)(**about)
        try:
            yield
        finally:
            if self.sweeps:
                callbacks.on_multirun_end(**about)
            else:
                callbacks.on_run_end(**about, job_return=self.returned)

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        load = partial(self._loader.load_configuration, self._config_name, list(overrides))
        if not self.sweeps and any(own.is_sweep_override() for own in self._parser.parse_overrides(list(overrides))):
            probe = load(RunMode.MULTIRUN, validate_sweep_overrides=False)
            self.sweeps = probe.hydra.mode is RunMode.MULTIRUN
        return load(RunMode.MULTIRUN if self.sweeps else RunMode.RUN)

    def _each_composed(self) -> Iterator[DictConfig]:
        if not self.sweeps:
            yield self.master
            return
        HydraConfig.instance().set_config(self.master)
        _ = self.master.hydra.sweep.dir  # resolved once, so that all jobs get the same time in it
        words = [f"{key}={values}" for key, values in (self.master.hydra.sweeper.params or {}).items()]
        (batch,) = BasicSweeper.split_arguments(
            self._parser.parse_overrides([*words, *task_overrides(self.master.hydra)]), None
        )
        for number, overrides in enumerate(batch):
            composed = self._loader.load_sweep_config(self.master, overrides)
            with flag_override(composed.hydra, ["readonly", "struct"], False):
                composed.hydra.job.id = composed.hydra.job.num = number
            yield composed

    def _refuse_idle_hydra_keys(self, given: Sequence[str]) -> None:
        own = self.master.hydra
        used, unused = ("hydra.sweep.dir", "hydra.run.dir")[:: 1 if self.sweeps else -1]
        if own.job.chdir:
            raise UserError("hydra.job.chdir isn't supported: paths are taken from the current folder. Leave it out.")
        if unused in given and used not in given:
            raise no_effect(unused, f"{'a sweep' if self.sweeps else 'a single run'} goes into {used}")
        if own.runtime.choices["hydra/job_logging"] not in ("none", "disabled"):
            raise no_effect("hydra/job_logging", "a job logs to log.txt in its folder")
        for key in (key for key in given if key in ("hydra/launcher", "hydra/sweeper") and not self.sweeps):
            if own.runtime.choices[key] != "basic":
                raise no_effect(key, "it needs -m")


class _HydraHooks(Hooks):
    """What Hydra does around its task function, done around the job itself."""

    def __init__(self, launch: Launch, job: Job, composed: DictConfig) -> None:
        self._launch, self._job, self._composed = launch, job, composed

    def start(self) -> None:
        job, own = self._job, self._composed.hydra
        HydraConfig.instance().set_config(self._composed)
        if job.sweep and Path(job.sweep).is_dir() and not self._launch.is_recorded:
            self._launch.is_recorded = True
            write_text(Path(job.sweep, "multirun.yaml"), OmegaConf.to_yaml(self._launch.master))
        if own.output_subdir is not None:
            stored = {"config": self._task_config(), "hydra": {"hydra": own}, "overrides": own.overrides.task}
            for name, values in stored.items():
                write_text(Path(job.path, own.output_subdir, f"{name}.yaml"), OmegaConf.to_yaml(values))
        with env_override(job.env):
            self._launch.callbacks.on_job_start(self._composed, task_function=lambda _: None)

    def end(self, outcome: object) -> None:
        callbacks = self._launch.callbacks
        if not callbacks.callbacks:
            return
        HydraConfig.instance().set_config(self._composed)
        status = JobStatus.FAILED if isinstance(outcome, BaseException) else JobStatus.COMPLETED
        name, overrides = self._composed.hydra.job.name, self._job.overrides
        cfg: Any = HydraConfig.instance().cfg
        returned = JobReturn(overrides, self._task_config(), cfg, str(Path.cwd()), name, status)
        returned.return_value, self._launch.returned = outcome, returned
        callbacks.on_job_end(self._composed, returned)

    def _task_config(self) -> DictConfig:
        config = copy.deepcopy(self._composed)
        with flag_override(config, ["readonly", "struct"], False):
            del config["hydra"]
        return config
