"""Refusing settings that would have no effect.

A key takes effect if the command reads it, or if a key that takes effect interpolates it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from cropmill.config.idle_rules import ONLY_INTERPOLATED, Flat, asks_for_nothing, is_read, rules
from cropmill.config.settings import Settings
from cropmill.errors import UserError, closest

Idle = Mapping[str, UserError | None]  # with no error if the value asks for nothing
SECTIONS = [field.name for field in fields(Settings)]
REFERENCE = re.compile(r"""\$\{\s*(?:oc\.(?:select|dict\.\w+):)?\s*['"]?([\w.]+)(?![\w.]*:)""")


def no_effect(key: str, reason: str) -> UserError:
    return UserError(f"{key} would have no effect: {reason}. Leave it out.")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def given_keys(overrides: Iterable[str]) -> list[str]:
    keys = (key_of(override) for override in overrides if not override.startswith("~"))
    return [key for key in keys if not key.startswith(("hydra.", "hydra/"))]


def differences(overrides: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each run's words that not all share."""
    shared = set.intersection(*map(set, overrides))
    return [[word for word in words if word not in shared] for words in overrides]


def _under(key: str, sections: Iterable[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in sections)


def idle_keys(command: str, config: Flat, raw: Flat, overrides: Sequence[str]) -> Idle:
    """Those of the `overrides` that would have no effect. `raw` is `config` before interpolation.

    A key that cropmill doesn't know and nothing interpolates is refused outright, whichever file it comes from.
    """
    config = defaultdict(lambda: None, config)  # a key may have been deleted, which Settings reports
    given, known, reasons = given_keys(overrides), _known_keys(command), dict[str, str]()
    unknown, everything = [key for key in raw if not _is_known(key, known, config)], (*raw, *given)
    for sections, reason in rules(command, config):
        reasons = {key: reason for key in everything if _under(key, sections.split())} | reasons
    reasons = {
        key: f"`cropmill {command}` doesn't read it" for key in given if not is_read(command, key, config)
    } | reasons
    for key in (key for key in everything if _under(key, (*ONLY_INTERPOLATED, *unknown))):
        is_for_ops = key.startswith(("aug.", "data.flip", "data.recipe.crop"))
        reasons.setdefault(key, f"aug={config.get('choices.aug')} doesn't use it" if is_for_ops else "nothing uses it")
    idle = _not_interpolated(reasons, raw)
    for key in (key for key in unknown if key in idle and not _is_a_presets(key)):
        names = [name for name in raw if not name.startswith("hydra.") and (name not in unknown or name not in idle)]
        raise UserError(f"there is no setting '{key}'{closest(key, names)}, and nothing interpolates it. Remove it.")
    return {key: None if asks_for_nothing(key, config) else no_effect(key, idle[key]) for key in given if key in idle}


def refuse_idle(jobs: Sequence[tuple[Sequence[str], Idle]]) -> None:
    """Takes each job's overrides and idle keys. A key may be idle in some jobs, unless two then come out alike."""
    for key in jobs[0][1]:
        if all(key in idle for _, idle in jobs):
            for error in filter(None, (idle[key] for _, idle in jobs)):
                raise error
    first_of: dict[tuple[str, ...], tuple[Sequence[str], Idle]] = {}
    for overrides, idle in jobs:
        effective = tuple(word for word in overrides if not idle.keys() & given_keys([word]))
        twin, its_idle = first_of.setdefault(effective, (overrides, idle))
        for key in given_keys(word for word in overrides if word not in twin):
            error = idle[key] or its_idle.get(key) or no_effect(key, "nothing uses it")
            raise UserError(f"{error} Jobs that differ only in it would be the same.")


def _not_interpolated(candidates: Mapping[str, str], raw: Flat) -> dict[str, str]:
    idle, waiting = dict(candidates), [key for key in raw if key not in candidates]
    while waiting:
        for name in REFERENCE.findall(json.dumps(raw.get(waiting.pop()), default=str)):
            own, is_relative = name.strip("."), name.startswith(".")
            for key in list(idle):
                if _under(key, [own]) or _under(own, [key]) or (is_relative and f".{own}." in f".{key}."):
                    waiting.append(key)
                    del idle[key]
    return idle


@cache
def _known_keys(command: str) -> list[str]:
    text = (files("cropmill.conf") / f"{command}.yaml").read_text("utf-8")
    own = re.findall(r"^(\w+):", text, re.MULTILINE)
    return [*own, "search", "trust", "sweep.parallel", *_leaves(Settings)] if "- groups" in text else own


def _leaves(section: Any, prefix: str = "") -> Iterator[str]:
    for field in fields(section):
        key = f"{prefix}{'_target_' if field.name == 'target' else field.name}"
        yield from _leaves(field.type, f"{key}.") if is_dataclass(field.type) else [key]


def _is_known(key: str, known: Sequence[str], config: Flat) -> bool:
    """The further keys of a section with a `_target_` are passed on to that, which refuses what it doesn't take."""
    section = key.partition(".")[0]
    is_passed_on = "seed" in known and (section == "trainer" or config[f"{section}._target_"]) and section in SECTIONS
    return bool(is_passed_on and not _under(key, ["data.recipe", "optim.muon"])) or _under(key, known)


def _is_a_presets(key: str) -> bool:
    """An experiment may set a key of its own preset, and the user then choose another."""
    section, _, name = key.partition(".")
    texts = (file.read_text("utf-8") for file in (files("cropmill.conf") / "aug").iterdir())
    return section == "aug" and any(
        re.search(rf"^{re.escape(name.split('.')[0])}:", text, re.MULTILINE) for text in texts
    )
