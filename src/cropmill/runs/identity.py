"""Which keys make a run what it is."""

from collections.abc import Mapping
from typing import Any

from cropmill.config.compose import flattened

REPEATS = "seed", "data.fold"  # runs that differ only in these are repeats of one setting
CIRCUMSTANCES = (
    "overrides", "choices", "resume", "from", "trust", "scheduled_as", "sweep", "search", "logger", "pdb", "tier",
    "data.mirror", "data.disk_cache_gb", "checkpoint.every_n_steps", "checkpoint.every_minutes", "test.enabled",
)  # fmt: skip
AUTOMATIC = "optim.lr", "trainer.precision", "model.compile", "data.compile"  # a run fills these in, if they are null
LENGTHS = "trainer.max_epochs", "trainer.max_steps", "trainer.patience"
PATHS = "data.root", "model.init_from", "module.teacher"  # a run makes these absolute


def automatic_keys(config: Mapping[str, Any]) -> list[str]:
    return [*AUTOMATIC, *(key for tier in config["tiers"] for key in tier["values"])]


def is_setting(key: str) -> bool:
    return key not in CIRCUMSTANCES and key.partition(".")[0] not in CIRCUMSTANCES


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """With dotted keys."""
    return {key: value for key, value in flattened(config).items() if is_setting(key)}
