"""Composing the configuration with Hydra, and saying in one line what was wrong with it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra import version
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from cropmill.config.idle import Idle, given_keys, idle_keys, refuse_idle
from cropmill.config.loader import ConfigLoader
from cropmill.config.manifest import packed_setting, with_remembered
from cropmill.errors import UserError, closest

Config = dict[str, Any]
GROUPS = (
    "data",
    "aug",
    "model",
    "optim",
    "trainer",
    "logger",
    "module",
    "loss",
    "scheduler",
    "callbacks",
    "metrics",
    "experiment",
    "debug",
)
# Their values are names, and so are taken as they were typed.
TEXT_KEYS = (
    "data.root", "resume", "ckpt", "input", "output", "embeddings", "runs", "model.init_from", "module.teacher",
    "from", "baseline", "logger.run_name", "data.group_column", "data.group_pattern", "hydra.run.dir",
    "hydra.sweep.dir", "data.mirror", "data.image_folder", "data.label_file", "data.path_column", "data.label_column",
    "data.split_column", "data.image_column", "data.include", "data.exclude", "data.label_separator", "data.revision",
)  # fmt: skip

OmegaConf.register_new_resolver("cropmill.packed", packed_setting, replace=True)
OmegaConf.register_new_resolver(
    "cropmill.if", lambda holds, then, otherwise: then if holds else otherwise, replace=True
)


def _compose(name: str, overrides: Sequence[str], config_dir: str | Path | None) -> DictConfig:
    shared = version.VersionBase.instance()
    theirs = shared.version_base
    version.setbase("1.3")
    try:
        return ConfigLoader(config_dir).load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)
    finally:
        shared.version_base = theirs


def compose(name: str, overrides: Sequence[str], config_dir: str | Path | None = None) -> Config:
    config, idle = compose_leniently(name, overrides, config_dir)
    refuse_idle([(overrides, idle)])
    return config


def compose_leniently(name: str, overrides: Sequence[str], config_dir: str | Path | None) -> tuple[Config, Idle]:
    """With the overrides that would have no effect, for the caller to judge."""
    with explained(name, overrides, config_dir):
        composed = _compose(name, list(map(quoted, overrides)), config_dir)
        config = resolved(composed, composed.hydra)
        return config, idle_in(name, composed, config)


def idle_in(name: str, composed: DictConfig, config: Config) -> Idle:
    raw: Any = OmegaConf.to_container(composed)
    own = {key: value for key, value in raw.pop("hydra").items() if key not in ("overrides", "runtime")}
    return idle_keys(name, flattened(config), flattened(raw | {"hydra": own}), config["overrides"])


def task_overrides(hydra: Any) -> list[str]:
    """As they were given: reading them from Hydra's config would resolve their interpolations."""
    return list(OmegaConf.to_container(hydra.overrides.task))  # type: ignore[arg-type]


def resolved(composed: DictConfig, hydra: Any) -> Config:
    """Plain values, with the overrides and the name of the file that each group chose."""
    overrides, choices = task_overrides(hydra), hydra.runtime.choices
    config: Config = {}
    for key in map(str, composed):
        if key != "hydra":
            value = composed[key]
            config[key] = (
                OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
                if OmegaConf.is_config(value)
                else value
            )
    if "data" in config:
        config["data"] = with_remembered(config["data"], given_keys(overrides))
    return config | {
        "choices": {group: choices[group] for group in GROUPS if choices.get(group)},
        "overrides": overrides,
    }


def quoted(override: str, sweeps: bool = False) -> str:
    """Hydra's grammar refuses accents, brackets and more in a bare value, and reads 1.10 as a number.

    So a name is taken as it was typed. Commas part names only in a sweep or a list.
    """
    key, _, value = override.partition("=")
    if key.lstrip("+") in GROUPS:
        return override.lstrip("+")  # every group is in the defaults, if only as null
    name = key.lstrip("+")
    is_list = value[:1] + value[-1:] == "[]" and name not in ("data.group_pattern", "data.label_separator")
    if name.startswith("search."):  # it needs no file. What it may try is Hydra's syntax too, but not for Hydra
        is_bare = name.startswith("search.space.") and value != "null" and value[:1] not in "'\""
        return f"++{name}={_in_quotes(value) if is_bare else value}"
    if value in ("", "null", "false") or value[0] in "'\"" or "${" in value:
        return override
    if value[0] == "{" and not os.path.exists(value):  # noqa: PTH110
        is_folders = name in ("data.image_folder", "data.split_folders")
        return (
            re.sub(r"""(?<=:)[^,}'"]+(?=[,}])""", lambda item: _in_quotes(item[0].strip()), override)
            if is_folders
            else override
        )
    is_text = name in TEXT_KEYS or name == "data.classes"
    if name in TEXT_KEYS and (os.path.exists(value) or not (is_list or (sweeps and "," in value))):  # noqa: PTH110
        is_sweep_call = sweeps and re.fullmatch(r"(choice|glob|range|sort|shuffle)\(.*\)", value)
        return override if is_sweep_call else f"{key}={_in_quotes(os.path.expanduser(value))}"  # noqa: PTH111
    if (is_text or not value.isascii()) and not re.search(r"""['"{}]|^\w+\(""", value):
        return f"{key}=" + re.sub(
            r"[^][,]+",
            lambda item: _in_quotes(item[0].strip()) if item[0].strip() not in ("", "null") else item[0],
            value,
        )
    return override


def _in_quotes(text: str) -> str:
    return str(QuotedString(text, Quote.single).with_quotes())


def unquoted(override: str) -> str:
    """As a person would type it, where that means the same."""
    key, _, value = override.partition("=")
    bare = f"{key}={value[1:-1]}"
    return bare if value[:1] == "'" and quoted(bare) == override else override


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Each key's value, in Hydra's grammar, with nothing composed."""
    with explained("train", overrides, None):
        parsed = OverridesParser.create().parse_overrides(list(overrides))
    for override in (override for override in parsed if override.is_sweep_override()):
        raise UserError(f"'{override.input_line}' has several values. Give one.")
    return {override.key_or_group: override.value() for override in parsed}


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= (
            flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
        )
    return flat


@contextmanager
def explained(name: str, overrides: Sequence[str], config_dir: str | Path | None) -> Iterator[None]:
    """Turns the errors of Hydra and OmegaConf into UserErrors."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} needs a value. Add {error.full_key}=... to the command.") from None
    except OverrideParseException as error:
        key, equals, value = error.override.partition("=")
        is_list = value[:1] + value[-1:] == "[]"
        items = ",".join(_in_quotes(item.strip(" '\"")) for item in value[1:-1].split(","))
        example = f"{key}=[{items}]" if is_list else f"{key}={_in_quotes(value)}"
        remedy = f'Quote text with spaces, commas or brackets: "{example}".' if equals else "Write key=value."
        raise UserError(f"cannot understand '{error.override}'. {remedy}") from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UserError(_explanation(error, name, overrides, config_dir)) from None


def _explanation(error: Exception, name: str, overrides: Sequence[str], config_dir: str | Path | None) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"there is no {group} '{option}'{closest(option, error.options)}. --help lists them all."
    if match := re.match(r"Could not override '([^']+)'", text):
        known = list(GROUPS)
        with suppress(HydraException):
            chosen = [override.split(",")[0] for override in overrides if override.partition("=")[0] in GROUPS]
            known += flattened(OmegaConf.to_container(_compose(name, chosen, config_dir)))  # type: ignore[arg-type]
        return f"there is no setting '{match[1]}'{closest(match[1], known)}. --help lists them all."
    if match := re.match(r"Ambiguous value for argument '([^']+)'", text):
        key, _, value = match[1].partition("=")
        return (
            f"'{match[1]}' has several values. Add -m to sweep over them, put a list in brackets, "
            f'or quote one value that has a comma: "{key}={_in_quotes(value)}".'
        )
    if "UserError while resolving interpolation: " in text:
        return text.partition("interpolation: ")[2].splitlines()[0]
    if match := re.search(r"MissingMandatoryValue while resolving interpolation: Missing mandatory value: (\S+)", text):
        return f"{match[1]} needs a value. Add {match[1]}=... to the command."
    return " ".join(text.partition("Config search path")[0].split())
