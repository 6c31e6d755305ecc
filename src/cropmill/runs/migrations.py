"""What format 1 stored, as today's code expects it. jobs/recovered_split.py finds such a run's hold-out."""

from importlib.resources import files
from typing import Any

from cropmill.files import from_yaml

Plain = dict[str, Any]
SOURCES = "cropmill.data.sources."
# A folder or table is read as it was then, with no search for split folders, label files, masks or a column of splits.
READ_AS_THEN: dict[str, Plain] = {
    f"{SOURCES}folder.folder": {"split_folders": False, "label_file": False, "include": ["*"]},
    f"{SOURCES}csv.csv": {"split_column": False},
}
LATER_KEYS: dict[str, Plain] = {  # each with the value that means what was done before it existed
    "data": {
        "folds": None,
        "fold": 0,
        "group_pattern": None,
        "include": None,
        "exclude": None,
        "multi_label": False,
        "label_separator": None,
    },
    "model": {"cuda_graph": None, "tail": None, "probe": False, "cached_views": None, "token_drop": None},
    "test": {"enabled": True},
    "logger": {"run_name": None},
}
LARGE_WEIGHTS = ("resnet18.a1_in1k", "resnet50.a1_in1k")


def data_from_format_1(data: Plain) -> Plain:
    target = str(data["_target_"])
    standard = target.startswith(SOURCES) and target not in (*READ_AS_THEN, f"{SOURCES}pack.pack")
    added = (
        dict.fromkeys(("exif", "value_range", "background", "crop_mode"))
        | {"one_batch": False}
        | READ_AS_THEN.get(target, {})
    )
    return added | data | {"recipe": data["recipe"] | {"standard": standard}}


def config_from_format_1(config: Plain) -> Plain:
    """The parts that could not be chosen then are the default ones."""
    base = from_yaml((files("cropmill.conf") / "base.yaml").read_text("utf-8"))
    parts = {name: base[name] for name in ("pdb", "module", "loss", "scheduler", "metrics", "callbacks")}
    sections = {name: {"_target_": None} | config[name] for name in ("optim", "logger")}
    monitor = {"checkpoint": {"monitor": "val/top1", "mode": None} | config["checkpoint"]}
    return parts | config | sections | monitor | {"data": data_from_format_1(config["data"])}


def with_later_keys(config: Plain) -> Plain:
    tiers: Plain = {"tiers": []} if "optim" in config else {}
    return tiers | config | {name: keys | config[name] for name, keys in LATER_KEYS.items() if name in config}


def state_from_format_1(state: Plain) -> Plain:
    """The divergence guard now keeps its own counts, and starts them again."""
    kept = {key: value for key, value in state.items() if key not in ("nan_batches", "nan_since")}
    return kept | {"best_value": state["best"] and state["best"]["top1"]}


def spec_from_format_1(spec: Plain) -> Plain:
    """Its `version` stays, because only the run folder can tell which images such a model has trained on."""
    pixels = {"exif": spec["data"].get("exif") is not False, "value_range": "full", "background": 255}
    return spec | {
        "data": spec["data"] and data_from_format_1(spec["data"]),
        "preprocessing": spec["preprocessing"] | {"pixels": pixels},
        "finetune_lr_scale": 4 if spec["architecture"]["options"].get("name") in LARGE_WEIGHTS else 1,
    }
