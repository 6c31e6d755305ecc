"""A sweep in a folder that has one already: which of its jobs are there, and where the new ones go."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from cropmill.config.idle import given_keys, key_of
from cropmill.errors import UserError
from cropmill.launch.job import Job
from cropmill.runs.folder import RunFolder, jobs_of
from cropmill.runs.identity import automatic_keys, settings_of

# With model.init_from, the rest of that section becomes the donor's.
OWN_MODEL_KEYS = [
    f"model.{name}"
    for name in "init_from drop_path freeze unfreeze cuda_graph probe tail cached_views token_drop".split()  # noqa: SIM905
]


def place(jobs: Sequence[Job]) -> dict[int, RunFolder]:
    """Gives the folders of those that the sweep has already, by their place in `jobs`. The others get free folders."""
    sweep = Path(str(jobs[0].sweep))
    there, folders = defaultdict(list), jobs_of(sweep)
    refuse_foreign_summary(sweep)
    if (sweep / "study.log").exists():
        raise UserError(
            f"{sweep} holds a search. Choose another folder, or go on with `{RunFolder(sweep).resume_command}`."
        )
    for folder in folders:
        stored = folder.config()
        there[_identity(stored, folder.path)].append((folder, stored))
    found: dict[int, RunFolder] = {}
    for number, job in enumerate(jobs):
        job.make_paths_absolute()
        alike = there[_identity(job.config, job.folder.path)]
        typed = {
            word for word in job.overrides if key_of(word) in automatic_keys(job.config)
        }  # a run that was given the same comes first
        fitting = (pair for pair in alike if _could_settle_as(job, pair[1]))
        if match := max(fitting, key=lambda pair: len(typed.intersection(pair[1]["overrides"])), default=None):
            alike.remove(match)
            found[number] = match[0]
    taken = {folder.path for folder in folders}
    is_numbered = all(job.folder.path.name == str(number) for number, job in enumerate(jobs))
    free = (path for number in count() if (path := sweep / str(number)) not in taken)
    for job in (job for number, job in enumerate(jobs) if number not in found):
        if folders and is_numbered:
            move(job, next(free))
        job.refuse_if_occupied()
    return found


def refuse_foreign_summary(sweep: Path) -> None:
    if (sweep / "summary.csv").exists() and not jobs_of(sweep):
        raise UserError(f"{sweep} already holds a summary.csv, which this would replace. Choose another folder.")


def move(job: Job, path: Path) -> None:
    """Its config may name its folder."""
    job.config, job.path = _with_folder(job.config, job.folder.path, str(path)), str(path)


def _with_folder(value: Any, old: Path, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_folder(own, old, new) for key, own in value.items()}
    is_inside = isinstance(value, str) and value.startswith(str(old)) and Path(value).is_relative_to(old)
    return new + value.removeprefix(str(old)) if is_inside else value


def _identity(config: Mapping[str, Any], folder: Path) -> str:
    settings = _with_folder(settings_of(config), folder, "<own folder>")
    is_donors = bool(settings.get("model.init_from"))
    kept = {
        key: value
        for key, value in settings.items()
        if value is not None
        and key not in automatic_keys(config)
        and not (is_donors and key.startswith("model.") and key not in OWN_MODEL_KEYS)
    }
    return json.dumps(kept, sort_keys=True)


def _could_settle_as(job: Job, stored: Mapping[str, Any]) -> bool:
    """A key that is left to cropmill matches what cropmill chose, and not what the user did."""
    asked, settled, given = settings_of(job.config), settings_of(stored), given_keys(stored["overrides"])

    def agrees(key: str) -> bool:
        if asked[key] is None:
            return key not in given or f"{key}=null" in stored["overrides"]
        return (
            str(asked[key]).partition("-")[0] == str(settled[key]).partition("-")[0]
            if key == "trainer.precision"
            else asked[key] == settled[key]
        )

    return all(map(agrees, automatic_keys(job.config)))
