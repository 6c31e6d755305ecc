"""`from=<run>`: a new run from another's config.

That config is resolved, so a change to it wouldn't reach what is interpolated. The run's own overrides are therefore
composed again, with the new ones and without, and what differs between the two is changed in the stored config.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any

from cropmill.config.compose import GROUPS, Config, compose_leniently, flattened, parse_overrides, quoted
from cropmill.config.idle import given_keys, key_of
from cropmill.config.trust import refuse_untrusted
from cropmill.errors import UserError
from cropmill.files import given_path
from cropmill.runs.folder import RunFolder
from cropmill.runs.identity import PATHS, automatic_keys, is_setting

INHERITED = (
    "logger",
    "logger.project",
    "logger.entity",
    "logger.tags",
    "checkpoint.every_n_steps",
    "checkpoint.every_minutes",
)


def with_origin(overrides: Sequence[str], config_dir: str | None) -> list[str]:
    """The run's own overrides, then `from=`, and then the new ones."""
    named = [word for word in overrides if key_of(word) == "from" and word != "from=null"]
    if not named:
        return list(overrides)
    folder = RunFolder(given_path(parse_overrides(named)["from"]).absolute())
    new = [word for word in overrides if key_of(word) != "from"]
    stored = _words(_stored(folder))
    own = [word for word in stored if key_of(word) not in given_keys(new)]
    groups = [word for word in own if key_of(word) in GROUPS]
    choices = [
        f"{key_of(word)}={name}" for word in new if key_of(word) in GROUPS for name in word.partition("=")[2].split(",")
    ]

    def survives(word: str) -> bool:
        """A key of a model or an optimiser that has been replaced may mean nothing to the new one."""
        others = [choice for choice in choices if key_of(word).startswith(f"{key_of(choice)}.")]
        try:
            return not any(
                compose_leniently("train", [*groups, choice, word], config_dir)[1].get(key_of(word))
                for choice in others
            )
        except UserError:
            return False

    _composed(folder, tuple(stored), config_dir)  # so that a fault in those is told apart
    return [*filter(survives, own), quoted(f"from={folder.path}"), *new]


def rebased(config: Config, config_dir: str | None) -> Config:
    """`config` was composed from what `with_origin` gave."""
    if not config.get("from"):
        return config
    folder = RunFolder(given_path(config["from"]))
    stored = _stored(folder)
    refuse_untrusted({key: stored[key] for key in stored if is_setting(key)}, folder.shown, config["trust"], config_dir)
    before = _composed(folder, tuple(_words(stored)), config_dir)
    keys = list(map(key_of, config["overrides"]))
    given, was = keys[keys.index("from") :], flattened(before)
    automatic = automatic_keys(stored)

    def merged(key: str, theirs: Any, old: Any, new: Any) -> Any:
        is_automatic = (key in automatic and old is None) or (key == "model" and was["model.init_from"])
        if key in given or is_automatic or not is_setting(key):
            return new
        if not all(isinstance(own, dict) for own in (theirs, old, new)):
            return theirs if old == new else new
        prefix = f"{key}." if key else ""
        kept = {name: value for name, value in theirs.items() if key and name not in old and is_setting(prefix + name)}
        return kept | {
            name: merged(prefix + name, theirs[name], old.get(name), value) if name in theirs else value
            for name, value in new.items()
        }

    result: Config = merged("", stored, deepcopy(before), config)
    return result


def _stored(folder: RunFolder) -> Config:
    config = folder.config()
    if "resume" not in config or (folder.path / "study.log").exists():
        raise UserError(f"{folder.shown} isn't a training run. Give from= the folder of one.")
    return config


def _words(stored: Config) -> list[str]:
    """Those of its overrides that say what to train. Whom to trust and what to upload is for the user to say."""
    flat = flattened(stored)
    words = [word for word in stored["overrides"] if is_setting(key := key_of(word).lstrip("~")) or key in INHERITED]
    words = [word for word in words if not key_of(word).lstrip("~").startswith("hydra")]
    return [
        quoted(f"{word.partition('=')[0]}={flat[key]}") if (key := key_of(word)) in PATHS and flat.get(key) else word
        for word in words
    ]


@lru_cache(maxsize=1)
def _composed(folder: RunFolder, words: tuple[str, ...], config_dir: str | None) -> Config:
    try:
        return compose_leniently("train", words, config_dir)[0]
    except UserError as error:
        remedy = "" if config_dir else " If it had a --config-dir, give that again."
        raise UserError(f"{folder.shown}'s own command no longer composes: {error}{remedy}") from None
