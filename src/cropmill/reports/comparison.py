"""Runs side by side, ranked by validation accuracy, with those that differ only by seed taken together."""

import csv
import io
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from cropmill.config.compose import flattened, unquoted
from cropmill.config.idle import given_keys
from cropmill.console import percent, table
from cropmill.files import cell, write_text
from cropmill.runs.folder import RunFolder, monitored_value

# Runs that differ only in these are repeats of one setting.
NO_SETTING = (
    "seed", "overrides", "choices", "resume", "trust", "scheduled_as", "sweep", "search", "logger", "pdb",
    "data.mirror", "checkpoint.every_n_steps", "checkpoint.every_minutes",
)  # fmt: skip
LENGTHS = ("trainer.max_epochs", "trainer.max_steps", "trainer.patience")
PATHS = ("data.root", "model.init_from", "ckpt")
MOST_NAMED = 3  # of the resolved settings that tell two rows apart


def differences(overrides: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each run's words that not all share."""
    shared = set.intersection(*map(set, overrides))
    return [[word for word in words if word not in shared] for words in overrides]


@dataclass(frozen=True)
class Group:
    name: str
    folders: list[RunFolder]
    results: list[dict[str, Any]]

    @property
    def finished(self) -> list[dict[str, Any]]:
        """A run that is being extended still has its earlier scores, which aren't those of its settings."""
        return [result for result in self.results if result.get("status") == "finished"]

    def values(self, split: str) -> list[float]:
        return [result[split]["top1"] for result in self.finished if result.get(split)]

    def top1(self, split: str) -> tuple[float | None, float | None]:
        """The mean, and the sample standard deviation."""
        values = self.values(split)
        return mean(values) if values else None, stdev(values) if len(values) > 1 else None

    def shown_top1(self, split: str) -> str:
        average, spread = self.top1(split)
        tta = any(own.get("tta", "none") != "none" and (split == "test" or "split" in own) for own in self.finished)
        return (
            percent(average)
            + ("" if spread is None else f" ± {100 * spread:.2f}")
            + " (TTA)" * (tta and average is not None)
        )

    @property
    def monitor(self) -> tuple[str, str]:
        """The figure that chose these runs' weights, and its mode."""
        own = next((result["monitor"] for result in self.finished if "monitor" in result), None)
        return (own["name"], own["mode"]) if own else ("val/top1", "max")

    @property
    def monitored(self) -> float | None:
        values = [value for value in map(monitored_value, self.finished) if value is not None]
        return mean(values) if values else None

    @property
    def seconds(self) -> float | None:
        times = [result["train_seconds"] for result in self.finished if result.get("train_seconds")]
        return mean(times) if times else None

    @property
    def status(self) -> str:
        statuses = [result.get("status", "pending") for result in self.results]
        return ", ".join(f"{statuses.count(s)} {s}" if len(statuses) > 1 else s for s in dict.fromkeys(statuses))


def _is_setting(key: str) -> bool:
    return key not in NO_SETTING and key.partition(".")[0] not in NO_SETTING


class _Run:
    """A run's resolved settings, and the images that it had."""

    def __init__(self, folder: RunFolder) -> None:
        config, self.folder = folder.config(), folder
        self.choices = {group: name for group, name in config["choices"].items() if group != "logger"}
        self.settings = {key: value for key, value in flattened(config).items() if _is_setting(key)}
        self.is_training = "ckpt" not in config
        self.fingerprint = folder.read("run.json").get("data_fingerprint")
        # A resume may have changed a value since it was typed.
        typed = {key: unquoted(word) for word in config["overrides"] for key in given_keys([word]) if _is_setting(key)}
        self.words = [
            self.word(key) if key in self.settings and key not in PATHS else word for key, word in typed.items()
        ]
        if self.fingerprint:
            self.settings["data.root"] = f"images:{self.fingerprint[:8]}"

    def word(self, key: str) -> str:
        value = self.settings.get(key)
        return f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"

    def could_become(self, other: "_Run") -> bool:
        """Until a run begins, its images are unknown and its automatic choices are still to be made."""
        known = (key for key, value in self.settings.items() if key != "data.root" and value is not None)
        return self.words == other.words and all(other.settings.get(key) == self.settings[key] for key in known)


def compare(folders: Sequence[RunFolder]) -> list[Group]:
    """Runs are seeds of one setting if their resolved configs and their images are the same. Tests never rank them."""
    runs, members = list(map(_Run, folders)), defaultdict[object, list[_Run]](list)
    for run in sorted(runs, key=lambda run: not run.fingerprint):
        key: object = json.dumps(run.settings, sort_keys=True) if run.is_training else run.folder
        if run.is_training and not run.fingerprint:
            key = next((key for key, (other, *_) in members.items() if run.could_become(other)), key)
        members[key].append(run)
    order = {folder: number for number, folder in enumerate(folders)}
    each = [sorted((run.folder for run in own), key=order.__getitem__) for own in members.values()]
    names = _names([own[0] for own in members.values()])
    groups = [Group(name, own, [folder.result for folder in own]) for name, own in zip(names, each, strict=True)]
    monitor = _shared_monitor(groups)

    def rank(group: Group) -> tuple[float, int]:
        value = group.monitored if monitor else group.top1("val")[0]
        return math.inf if value is None else value if monitor and monitor[1] == "min" else -value, order[
            group.folders[0]
        ]

    return sorted(groups, key=rank)


def _shared_monitor(groups: Sequence[Group]) -> tuple[str, str] | None:
    """Runs are ranked by their monitored figure if they all have the same, and else by validation accuracy."""
    monitors = {group.monitor for group in groups if group.finished}
    return monitors.pop() if len(monitors) == 1 and monitors != {("val/top1", "max")} else None


def _names(runs: Sequence[_Run]) -> list[str]:
    """The typed words that differ, any difference in length, and then what tells apart runs with the same words."""
    if len(runs) == 1:
        return ["all"]
    names = differences([run.words for run in runs])
    if all(run.choices == runs[0].choices for run in runs):  # or their lengths differ as a matter of course
        for key in _differing(runs, LENGTHS):
            for run, words in zip(runs, names, strict=True):
                words += [run.word(key)] if run.settings[key] and run.word(key) not in words else []
    alike = defaultdict(list)
    for run, words in zip(runs, names, strict=True):
        alike[tuple(words)].append(run)
    for run, words in zip(runs, names, strict=True):
        others = alike[tuple(words)]
        words += map(run.word, _differing(others, {key: 0 for own in others for key in own.settings})[:MOST_NAMED])
    return [" ".join(words) or "(the rest as shared)" for words in names]


def _differing(runs: Sequence[_Run], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if any(run.settings.get(key) != runs[0].settings.get(key) for run in runs)]


def rows_of(groups: Sequence[Group]) -> tuple[list[str], list[list[str]]]:
    """A header and rows, without the columns that would be empty."""
    monitor = (_shared_monitor(groups) or ())[:1]
    columns = {
        "settings": [group.name for group in groups],
        "folders": [" ".join(folder.path.name for folder in group.folders) for group in groups],
        "status": [group.status for group in groups],
        **{name: ["" if group.monitored is None else f"{group.monitored:.4g}" for group in groups] for name in monitor},
        "val top-1": [group.shown_top1("val") for group in groups],
        "test top-1": [group.shown_top1("test") for group in groups],
        "seconds": ["" if group.seconds is None else f"{group.seconds:.1f}" for group in groups],
    }
    kept = {name: cells for name, cells in columns.items() if any(cells)}
    return list(kept), [list(row) for row in zip(*kept.values(), strict=True)]


def show(groups: Sequence[Group]) -> None:
    table(*rows_of(groups), left=3)


def save(groups: Sequence[Group], path: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        [
            "rank",
            "settings",
            "folders",
            "status",
            "val_top1",
            "val_top1_std",
            "test_top1",
            "test_top1_std",
            "train_seconds",
        ]
    )
    for rank, group in enumerate(groups, 1):
        folders = " ".join(folder.path.name for folder in group.folders)
        writer.writerow(
            map(cell, [rank, group.name, folders, group.status, *group.top1("val"), *group.top1("test"), group.seconds])
        )
    write_text(path, text.getvalue())
