"""The user's own modules: where they are found, and when a stored file may name them."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from cropmill.errors import UserError

# The libraries' own parts, which only compute. Not among them: checkpoint writers, and loggers that contact a server.
LIBRARY_PARTS = re.compile(
    r"(torch\.optim(\.lr_scheduler)?|timm\.(optim|scheduler|loss)(\.[a-z_]+)?|torchmetrics(\.classification)?)\.[A-Z]\w*"
    r"|torch\.nn\.[A-Z]\w*"
    r"|pytorch_lightning\.callbacks\.(EarlyStopping|LearningRateMonitor|DeviceStatsMonitor|\w*ProgressBar|\w*Summary)"
    r"|pytorch_lightning\.loggers\.(CSVLogger|TensorBoardLogger)"
)


@cache
def _built_in() -> set[str]:
    conf = files("cropmill.conf")
    groups = (file for group in conf.iterdir() if group.is_dir() for file in group.iterdir())
    texts = (file.read_text("utf-8") for file in (conf / "base.yaml", *groups) if file.name.endswith(".yaml"))
    return {name for text in texts for name in re.findall(r"_target_: (cropmill[\w.]+)", text)}


def _targets(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping) and node.get("_target_"):
        yield str(node["_target_"])
    for child in node.values() if isinstance(node, Mapping) else node if isinstance(node, list | tuple) else ():
        yield from _targets(child)


def _op_names(items: Any) -> Iterator[str]:
    for item in items if isinstance(items, list | tuple) else ():
        yield from _op_names(item)
        for name, arguments in item.items() if isinstance(item, Mapping) else [(item, None)] * isinstance(item, str):
            yield str(name)
            if isinstance(arguments, Mapping):
                yield from _op_names(arguments.get("transforms"))


def outside_names(config: Mapping[str, Any]) -> list[str]:
    """The dotted paths in a config, or in part of one, that are neither cropmill's nor a library's usual parts."""
    targets = [name for name in _targets(config) if not LIBRARY_PARTS.fullmatch(name)]
    ops = [name for key in ("train", "eval") for name in _op_names(config.get("aug", {}).get(key))]
    return [name for name in targets if name not in _built_in()] + [name for name in ops if "." in name]


def outside_modules(config: Mapping[str, Any]) -> list[str]:
    return [name.rpartition(".")[0] for name in outside_names(config)]


def refuse_untrusted(
    config: Mapping[str, Any], where: str, trust: Sequence[str] = (), config_dir: str | Path | None = None
) -> None:
    """A stored file may call only what the user names again: by its module, or by their own config folder."""
    own_files = [] if config_dir is None else [path.read_text("utf-8") for path in Path(config_dir).rglob("*.yaml")]
    for name in outside_names(config):
        module = name.rpartition(".")[0]
        in_config_dir = config_dir is not None and Path(config_dir, module.replace(".", "/") + ".py").is_file()
        named_there = any(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text) for text in own_files)
        if not (module in ([trust] if isinstance(trust, str) else trust) or in_config_dir or named_there):
            raise UserError(
                f"{where} would run {name}, which isn't part of cropmill. "
                f"If that is your own code, add trust={module}, or --config-dir with your config folder."
            )


def findable(config: Mapping[str, Any], config_dir: str | Path | None) -> AbstractContextManager[None]:
    return also_found_in(config_dir) if outside_names(config) else nullcontext()


@contextmanager
def also_found_in(config_dir: str | Path | None) -> Iterator[None]:
    """Meanwhile, modules are also found in the config folder, beside it, and in the current folder."""
    folders = [] if config_dir is None else [Path(config_dir).absolute(), Path(config_dir).absolute().parent]
    added = [str(folder) for folder in (*folders, Path.cwd())]
    sys.path.extend(added)
    try:
        yield
    finally:
        for folder in added:
            del sys.path[-1 - sys.path[::-1].index(folder)]
