"""The files of a run folder."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cropmill.errors import UserError
from cropmill.files import as_yaml, from_yaml, write_json, write_text
from cropmill.runs.migrations import config_from_format_1, with_later_keys

VERSION = 2
# What a job writes, and so what may not be in its folder before.
FILES = (
    "config.yaml", "result.json", "run.json", "metrics.csv", "report.html", "predictions.csv", "skipped.txt", "log.txt",
    "error.txt", "signatures.npz", "suspects.csv", "checkpoints/best.ckpt", "checkpoints/last.ckpt",
)  # fmt: skip


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    def holding(cls, checkpoint: Path) -> "RunFolder | None":
        places = checkpoint.resolve().parents[:3]
        return next(
            (cls(place) for place in places if (place / "run.json").exists() and checkpoint.suffix == ".ckpt"), None
        )

    @property
    def files(self) -> list[Path]:
        return [self.path / name for name in FILES] + [self.path / "checkpoints", self.earlier, self.code]

    @property
    def signatures(self) -> Path:
        return self.path / "signatures.npz"

    @property
    def earlier(self) -> Path:
        """What the run had when it last finished, if it has been extended since."""
        return self.path / "earlier"

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.ckpt"

    @property
    def log(self) -> Path:
        """What the libraries had to say."""
        return self.path / "log.txt"

    @property
    def error(self) -> Path:
        """Why the last attempt failed, as told by the first rank to find out."""
        return self.path / "error.txt"

    @property
    def code(self) -> Path:
        """Copies of the user's own modules."""
        return self.path / "code"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def suspects(self) -> Path:
        return self.path / "suspects.csv"

    @property
    def pulse(self) -> Path:
        """While the job runs beside others: how far it is, and the memory that it needs."""
        return self.path / ".pulse"

    @property
    def pruning(self) -> Path:
        """There while a search is stopping the job."""
        return self.path / ".pruning"

    @property
    def shown(self) -> str:
        return shown(self.path)

    @property
    def resume_command(self) -> str:
        return f"cropmill train resume={shlex.quote(self.shown)}"

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config_file, as_yaml(config | {"format": VERSION}))

    def config(self) -> dict[str, Any]:
        """Plain YAML: nothing in it is resolved or run."""
        try:
            config: dict[str, Any] = from_yaml(self.config_file.read_text("utf-8"))
            version = int(config.pop("format"))
            config = with_later_keys(config_from_format_1(config) if version == 1 else config)
        except FileNotFoundError:
            raise UserError(f"{self.shown} isn't a run folder: it has no config.yaml. Look under outputs/.") from None
        except (OSError, yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{self.config_file} is damaged, or wasn't written by cropmill. Restore it.") from None
        if version > VERSION:
            raise UserError(f"{self.shown} was written by a newer cropmill (format {version}). Upgrade cropmill.")
        return config

    def read(self, name: str) -> dict[str, Any]:
        """result.json or run.json, or nothing if it isn't there yet."""
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError):
            raise UserError(f"{self.path / name} is damaged. Restore it, or delete it.") from None

    def write(self, name: str, values: dict[str, Any]) -> None:
        write_json(self.path / name, values | {"format": VERSION})

    @property
    def result(self) -> dict[str, Any]:
        return self.read("result.json")

    @property
    def status(self) -> str:
        """pending, running, finished, interrupted, pruned or failed."""
        return str(self.result.get("status", "pending"))

    def set_status(self, status: str, **more: Any) -> None:
        """Until a run finishes again, it keeps the scores that it finished with."""
        blank = {"val": None, "test": None, "train_seconds": None, "images_per_second": None}
        kept = {
            key: value
            for key, value in self.result.items()
            if key == "earlier" or (status != "finished" and key not in ("status", "error"))
        }
        self.write("result.json", {"status": status} | blank | kept | more)


def runs_under(root: Path, depth: int = 3) -> list[RunFolder]:
    """Those that have begun, in the order of their numbers. A search's own folder isn't one."""
    results = (file for level in range(depth + 1) for file in root.glob("*/" * level + "result.json"))
    return _in_order(file.parent for file in results if file.with_name("config.yaml").exists())


def jobs_of(sweep: Path) -> list[RunFolder]:
    return _in_order(file.parent for file in sweep.glob("*/config.yaml"))


def _in_order(paths: Iterable[Path]) -> list[RunFolder]:
    ordered = sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(12), str(path)))
    return list(map(RunFolder, ordered))


def monitored_value(result: dict[str, Any]) -> float | None:
    """What a run is ranked by. Evaluations, and runs of format 1, have only their validation accuracy."""
    return result["monitor"]["value"] if "monitor" in result else (result.get("val") or {}).get("top1")


def shown(path: Path) -> str:
    """As short as it can be, from the current folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
