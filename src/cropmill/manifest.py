"""A pack's pack.json. It is read without torch, because the configuration refers to it."""

import json
from functools import reduce
from pathlib import Path
from typing import Any

from cropmill.errors import NO_ROOT, UserError

NAME = "pack.json"
VERSION = 1


def checksum(manifest: dict[str, Any]) -> str:
    from xxhash import xxh3_64_hexdigest

    return xxh3_64_hexdigest(json.dumps(manifest | {"checksum": None}, sort_keys=True).encode())


def read(root: Path) -> dict[str, Any]:
    path = root / NAME
    if not path.is_file():
        raise UserError(
            f"{root} isn't a pack: it has no {NAME}. Set data.root to the folder that `cropmill pack` wrote."
        )
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if manifest["version"] > VERSION:
            raise UserError(
                f"{root} is a pack of version {manifest['version']}, from a newer cropmill. Upgrade cropmill."
            )
        if manifest["checksum"] != checksum(manifest):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Copy or make the pack again.") from None
    return manifest


def packed_setting(root: object, key: str) -> Any:
    """A `data.*` setting of the dataset that a pack was made from."""
    from cropmill.plugins import refuse_untrusted

    if root is None:
        raise UserError(NO_ROOT)
    settings = read(Path(str(root)).expanduser())["settings"]
    if "${" in json.dumps(settings):
        raise UserError(f"{root}/{NAME} holds an interpolation, which no pack does. Make the pack again.")
    refuse_untrusted(
        {"aug": {"train": settings["recipe"]["crop"], "eval": settings["recipe"]["eval"]}}, f"the pack {root}"
    )
    return reduce(lambda node, name: node[name], key.split("."), settings)
