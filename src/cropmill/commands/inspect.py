"""`cropmill inspect`: read a whole dataset, and tell what is in it and what is wrong with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cropmill.config.settings import Settings
from cropmill.config.trust import findable
from cropmill.console import complain, facts, say, table
from cropmill.data.dataset import Dataset
from cropmill.data.survey import Survey, survey
from cropmill.files import claim_outputs, given_path
from cropmill.launch.job import Job
from cropmill.reports.pictures import thumbnail
from cropmill.reports.render import write_page
from cropmill.runs.folder import shown
from cropmill.system import usable_cores
from cropmill.training.inputs import files_read, newly_listed, with_policy

IN_TERMINAL, PICTURED, CLASS_PICTURES = 20, 100, 1200


def run(jobs: Sequence[Job]) -> int:
    outputs = [given_path(job.config["output"] or Path(job.path, "inspect.html")) for job in jobs]
    claim_outputs(outputs, overwrite=True, inputs=[])  # no two alike; the rest waits until the inputs are known
    return max(map(_inspect, jobs, outputs))


def _inspect(job: Job, output: Path) -> int:
    data = Settings.of(job.config).data
    threads = data.threads or usable_cores()
    with findable(job.config, job.config_dir):
        dataset = with_policy(newly_listed(data), data, threads)
    claim_outputs([output], job.config["overwrite"], files_read(data, dataset))
    found = survey(dataset, threads)
    counts = {name: split.class_counts for name, split in dataset.splits.items()}
    classes: list[Any] = [(name, *(int(own[n]) for own in counts.values())) for n, name in enumerate(dataset.classes)]
    overview = _overview(dataset, found)
    fatal = [error for split, error in found.unreadable if split != "train" or data.on_error != "skip"]

    facts(overview)
    say()
    ranked = classes if len(classes) <= IN_TERMINAL else sorted(classes, key=lambda row: row[1])[:IN_TERMINAL]
    table(["class" if ranked is classes else f"the {IN_TERMINAL} smallest classes", *counts], ranked)
    say()
    problems = [
        *dataset.remarks(),
        *_first([f"unreadable: {error.name}: {error.reason}" for _, error in found.unreadable]),
        *_first([f"across splits: {' = '.join(_names(dataset, group))}" for group in found.leaks]),
        *_first([f"duplicates: {' = '.join(_names(dataset, group))}" for group in found.repeats]),
    ]
    say("\n".join(problems) or "No unreadable files, and no duplicates.")
    _write_page(output, dataset, found, overview, classes)
    say(f"\nPage: {shown(output)}")
    if fatal:
        complain(
            f"error: training would fail on {len(fatal):,} unreadable file(s). Replace or remove "
            "them; in train, data.on_error=skip skips them."
        )
    elif dataset.train and len(dataset.classes) < 2:
        complain(
            "error: training would fail, because there is only one class. Set "
            "data.root to the folder that holds the classes."
        )
        return 1
    return int(bool(fatal))


def _first(lines: list[str]) -> list[str]:
    return lines[:IN_TERMINAL] + (
        [f"  and {len(lines) - IN_TERMINAL:,} more, on the page"] if len(lines) > IN_TERMINAL else []
    )


def _names(dataset: Dataset, group: Sequence[tuple[str, int]]) -> list[str]:
    splits = dataset.splits
    return [f"{splits[name].photos.name(row)} ({name}, {splits[name].label_of(row)})" for name, row in group]


def _overview(dataset: Dataset, found: Survey) -> dict[str, str]:
    counts = dataset.first.class_counts
    overview = {
        "images": ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items()),
        "classes": f"{len(counts):,}, with {counts.min():,} to {counts.max():,} images each",
    }
    if len(found.sizes):
        ranked = found.sizes[found.sizes.prod(1).argsort()]
        smallest, median, largest = (f"{height}×{width}" for height, width in ranked[[0, len(ranked) // 2, -1]])
        overview["sizes"] = (
            smallest if smallest == largest else f"{smallest} to {largest}, median {median} (height×width)"
        )
        overview |= {"mean": str(np.round(found.mean, 4).tolist()), "std": str(np.round(found.std, 4).tolist())}
    return overview | {
        "unreadable": f"{len(found.unreadable):,}",
        "duplicates": f"{len(found.repeats):,} group(s) within a split, {len(found.leaks):,} across splits (leakage)",
    }


def _write_page(
    output: Path, dataset: Dataset, found: Survey, overview: dict[str, str], classes: Sequence[Sequence[object]]
) -> None:
    name, split = next(iter(dataset.splits.items()))
    rows = np.setdiff1d(split.rows, [row for own, row in found.damaged if own == name])
    each = min(max(CLASS_PICTURES // len(classes), 1), 8)
    pictures: list[list[object]] = [[] for _ in classes]
    for row, label in zip(rows.tolist(), split.strata[rows].tolist(), strict=True):
        if label < min(len(classes), CLASS_PICTURES) and len(pictures[label]) < each:
            pictures[label].append(thumbnail(split.photos, row, 64))

    def pictured(groups: Sequence[Sequence[tuple[str, int]]]) -> list[tuple[object, list[str]]]:
        firsts = ((dataset.splits[group[0][0]].photos, group[0][1]) for group in groups)
        return [
            (thumbnail(*first, 64) if n < PICTURED else None, _names(dataset, groups[n]))
            for n, first in enumerate(firsts)
        ]

    write_page(
        output,
        "inspect.html",
        title=split.origin,
        overview=overview,
        notes=dataset.notes,
        splits=list(dataset.splits),
        classes=list(zip(classes, pictures, strict=True)),
        unreadable=[error for _, error in found.unreadable],
        duplicates={
            "Duplicates across splits (leakage)": pictured(found.leaks),
            "Duplicates within a split": pictured(found.repeats),
        },
    )
