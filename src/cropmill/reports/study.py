"""The runs of a study, and which of them are repeats of one setting."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from cropmill.config.compose import flattened, unquoted
from cropmill.config.idle import differences, given_keys
from cropmill.errors import UserError
from cropmill.runs.code import last_code
from cropmill.runs.folder import RunFolder, monitored_value, runs_under
from cropmill.runs.identity import LENGTHS, PATHS, REPEATS, is_setting, settings_of

MOST_NAMED = 3  # of the resolved settings that tell two rows apart
SPLITS = "val", "test"
TOTALS = "train_seconds", "images_per_second", "data_wait", "parameters", "steps"


class Repeat(NamedTuple):
    split_seed: int
    fold: int
    seed: int


class Run:
    """A run's resolved settings, its images and code, and its results."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.config, self.result = folder, folder.config(), folder.result
        config, record = self.config, folder.read("run.json")
        self.status, self.is_training = str(self.result.get("status", "pending")), "resume" in config
        self.choices = {group: name for group, name in config["choices"].items() if group != "logger"}
        self.folds: int | None = config["data"]["folds"]
        self.repeat = Repeat(config["data"]["split_seed"], config["data"]["fold"], config["seed"])
        repeats = (*REPEATS, "data.split_seed") if self.folds else REPEATS
        self.settings = {key: value for key, value in settings_of(config).items() if key not in repeats}
        self.fingerprint = record.get("data_fingerprint")
        # A resume may have changed a value since it was typed.
        typed = {
            key: unquoted(word)
            for word in config["overrides"]
            for key in given_keys([word])
            if is_setting(key) and key not in repeats
        }
        self.words = [
            self.word(key) if key in self.settings and key not in (*PATHS, "ckpt") else word.lstrip("+")
            for key, word in typed.items()
        ]
        if self.fingerprint:
            self.settings["data.root"] = f"images:{self.fingerprint[:8]}"
        if code := last_code(record):
            self.settings["code"] = xxh3_64_hexdigest(json.dumps(code, sort_keys=True).encode())[:8]
        self.figures = self._figures() if self.status == "finished" else {}  # one being extended has its earlier scores

    def value(self, key: str) -> str:
        """Of a setting or a config group, as it would be typed."""
        value = self.choices.get(key, self.settings.get(key))
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

    def word(self, key: str) -> str:
        return f"{key}={self.value(key)}"

    def could_become(self, other: "Run") -> bool:
        """Until a run begins, its images are unknown and its automatic choices are still to be made."""
        known = (key for key, value in self.settings.items() if key != "data.root" and value is not None)
        return self.words == other.words and all(other.settings.get(key) == self.settings[key] for key in known)

    @property
    def monitor(self) -> tuple[str, str]:
        """The figure that chose its weights, and that one's mode."""
        own = self.result.get("monitor") or {"name": "val/top1", "mode": "max"}
        return own["name"], own["mode"]

    def row(self) -> dict[str, Any]:
        return (
            {"path": str(self.folder.path), "status": self.status}
            | self.figures
            | self.choices
            | settings_of(self.config)
        )

    def _figures(self) -> dict[str, float]:
        """Scores are those of the chosen weights. Anything else that was logged has its last value."""
        result = self.result
        scores = flattened({split: result.get(split) or {} for split in SPLITS})
        found = (
            result.get("figures", {})
            | {key: result.get(key) for key in TOTALS}
            | {self.monitor[0]: monitored_value(result)}
        )
        found |= {key.replace(".", "/", 1): value for key, value in scores.items()}
        return {key: value for key, value in found.items() if isinstance(value, int | float) and math.isfinite(value)}


def find_runs(root: Path) -> list[Run]:
    if not (folders := runs_under(root)):
        raise UserError(f"there are no runs in {root}. Give a sweep's folder, or outputs.")
    return list(map(Run, folders))


@dataclass(frozen=True, eq=False)
class Setting:
    words: list[str]  # what sets it apart from the others
    runs: list[Run]

    @property
    def name(self) -> str:
        return " ".join(self.words) or "(the rest as shared)"

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.figures]

    @property
    def status(self) -> str:
        statuses = [run.status for run in self.runs]
        return ", ".join(f"{statuses.count(s)} {s}" if len(statuses) > 1 else s for s in dict.fromkeys(statuses))

    def values(self, figure: str) -> dict[Repeat, float]:
        """Runs with the same seed and fold count once, because they are no further evidence."""
        found = defaultdict(list)
        for run in self.runs:
            if figure in run.figures:
                found[run.repeat].append(run.figures[figure])
        return {repeat: fmean(own) for repeat, own in found.items()}

    def mean(self, figure: str) -> float | None:
        return fmean(values.values()) if (values := self.values(figure)) else None

    def out_of_fold(self) -> float | None:
        """Top-1 over all the images, each scored by the run that held it out. The mean over seeds with every fold."""
        rounds: dict[object, dict[int, Run]] = defaultdict(dict)
        for run in (run for run in self.runs if run.folds and "val/top1" in run.figures):
            rounds[run.repeat._replace(fold=0)][run.repeat.fold] = run
        whole = [[run.figures for run in own.values()] for own in rounds.values() if len(own) == self.runs[0].folds]
        scores = [fmean([own["val/top1"] for own in folds], [own["val/count"] for own in folds]) for folds in whole]
        return fmean(scores) if scores else None

    def value(self, key: str) -> str:
        typed = next((word.partition("=")[2] for word in self.words if word.startswith(f"{key}=")), None)
        return typed if typed is not None else "" if (own := self.runs[0].value(key)) == "null" else own


def settings_among(runs: Sequence[Run]) -> list[Setting]:
    """Runs are repeats if their resolved configs, images and own code are the same."""
    members, begun = defaultdict[object, list[Run]](list), defaultdict[object, list[tuple[object, Run]]](list)
    for run in sorted(runs, key=lambda run: not run.fingerprint):
        key: object = json.dumps(run.settings, sort_keys=True) if run.is_training else run.folder
        if run.is_training and not run.fingerprint:
            key = next((own for own, other in begun[tuple(run.words)] if run.could_become(other)), key)
        elif key not in members:
            begun[tuple(run.words)].append((key, run))
        members[key].append(run)
    order = {run: number for number, run in enumerate(runs)}
    names = _names([own[0] for own in members.values()])
    found = [
        Setting(name, sorted(own, key=order.__getitem__)) for name, own in zip(names, members.values(), strict=True)
    ]
    return sorted(found, key=lambda setting: order[setting.runs[0]])


def _names(runs: Sequence[Run]) -> list[list[str]]:
    """The typed words that differ, any difference in length, and then what tells apart runs with the same words."""
    if len(runs) == 1:
        return [["all"]]
    names = differences([run.words for run in runs])
    if all(run.choices == runs[0].choices for run in runs):  # or their lengths differ as a matter of course
        for key in _differing(runs, LENGTHS):
            for run, words in zip(runs, names, strict=True):
                words += [run.word(key)] if run.settings[key] and run.word(key) not in words else []
    alike = defaultdict(list)
    for run, words in zip(runs, names, strict=True):
        alike[tuple(words)].append(run)
    telling = {
        words: _differing(own, {key: 0 for run in own for key in run.settings})[:MOST_NAMED] if len(own) > 1 else []
        for words, own in alike.items()
    }
    return [[*words, *map(run.word, telling[tuple(words)])] for run, words in zip(runs, names, strict=True)]


def _differing(runs: Sequence[Run], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if any(run.settings.get(key) != runs[0].settings.get(key) for run in runs)]
