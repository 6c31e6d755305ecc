"""A pack's pack.json. It is read without torch, because the configuration refers to it."""

import json
import re
import time
from collections.abc import Collection
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

from cropmill.errors import NO_ROOT, UserError
from cropmill.files import given_root

NAME = "pack.json"
VERSION = 2
# The `data` keys that a pack keeps for training. conf/data/pack.yaml interpolates the first six. The others apply
# where the config still has these defaults, so that a preset may set them; a pack of format 1 lacks them.
INTERPOLATED = ("multi_label", "batch_size", "image_size", "val_fraction", "flip", "recipe")
DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("eval_batch_size", "eval_size", "start_size", "channels", "normalize", "mean", "std")),
    **dict.fromkeys(("crop_fraction", "crop_mode", "interpolation", "exif", "value_range", "background")),
    **{"grow": [0.0, 0.75], "split_seed": 0, "balance": False, "white": 1},
}
REMEMBERED = (*INTERPOLATED, *DEFAULTS)


def checksum(manifest: dict[str, Any]) -> str:
    from xxhash import xxh3_64_hexdigest

    return xxh3_64_hexdigest(json.dumps(manifest | {"checksum": None}, sort_keys=True).encode())


@lru_cache(maxsize=1)
def _downloaded(url: str, minute: int) -> bytes | None:
    """Composing a config asks for it a dozen times."""
    from cropmill.storage.places import Place

    file = Place(url).file(NAME)
    return file.read(0, file.size) if file else None


def read(root: Path | str) -> dict[str, Any]:
    path = f"{root}/{NAME}"
    if isinstance(root, Path):
        stored = Path(path).read_bytes() if Path(path).is_file() else None
    else:
        stored = _downloaded(root, int(time.time() / 60))
    if stored is None:
        raise UserError(
            f"{root} isn't a pack: it has no {NAME}. Set data.root to the folder that `cropmill pack` wrote."
        )
    try:
        manifest: dict[str, Any] = json.loads(stored)
        if manifest["version"] > VERSION:
            raise UserError(
                f"{root} is a pack of version {manifest['version']}, from a newer cropmill. Upgrade cropmill."
            )
        if manifest["checksum"] != checksum(manifest):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Copy or make the pack again.") from None
    manifest["settings"].setdefault("multi_label", False)
    return manifest if manifest["version"] == VERSION else _from_format_1(manifest)


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """It doesn't say what it was made from. Arrays and WordNet ids come from the standard datasets."""
    recipe, splits = manifest["settings"]["recipe"], manifest["splits"].values()
    standard = all(own["raw_shape"] for own in splits) or all(re.fullmatch(r"n\d{8}", n) for n in manifest["classes"])
    implied = {"channels": 1 if len(recipe["mean"] or ()) == 1 else None, "recipe": recipe | {"standard": standard}}
    return manifest | {"fixed": {}, "settings": DEFAULTS | manifest["settings"] | implied}


def packed_setting(root: object, key: str) -> Any:
    """A `data.*` setting of the dataset that a pack was made from."""
    from cropmill.config.trust import refuse_untrusted

    if root is None:
        raise UserError(NO_ROOT)
    settings = read(given_root(root))["settings"]
    if "${" in json.dumps(settings):
        raise UserError(f"{root}/{NAME} holds an interpolation, which no pack does. Make the pack again.")
    refuse_untrusted(
        {"aug": {"train": settings["recipe"]["crop"], "eval": settings["recipe"]["eval"]}}, f"the pack {root}"
    )
    return reduce(lambda node, name: node[name], key.split("."), settings)


def with_remembered(data: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
    """A `data` section, with what its pack remembers, if it names one."""
    if not str(data.get("_target_")).endswith("sources.pack.pack"):
        return data
    settings = read(given_root(data["root"]))["settings"]
    unset = (key for key, default in DEFAULTS.items() if data.get(key) == default and f"data.{key}" not in given)
    return data | {key: settings[key] for key in unset}
