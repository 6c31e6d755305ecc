"""suspects.csv, which ranks the images by how likely their labels are wrong, and the pictures of its worst."""

import csv
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from cropmill.data.decoding.photos import Photos
from cropmill.data.split import Split
from cropmill.files import atomically, cell
from cropmill.reports.pictures import PICTURES, Captioned, thumbnail
from cropmill.reports.predictions import prediction_file
from cropmill.training.task import rounded


def write_suspects(path: Path, splits: Mapping[str, Split], chances: Tensor, belief: Tensor, isolation: Tensor) -> None:
    """The tensors have a row for each image of each split, in order."""
    images = [(name, split, split.photos, row) for name, split in splits.items() for row in split.rows.tolist()]
    rows = []
    for number in belief.argsort(stable=True).tolist():
        (name, split, photos, row), own = images[number], chances[number].numpy()
        likely = np.flatnonzero(own >= 0.5).tolist() if split.is_multi_label else [own.argmax()]
        rows.append(
            {
                "path": photos.name(row),
                "split": name,
                "label": split.label_of(row),
                "label_probability": rounded(float(belief[number])),
                "suggested": ", ".join(split.classes[label] for label in likely) or "no label",
                "outlier_score": round(float(isolation[number]), 4),
            }
        )
    with atomically(path) as temporary, prediction_file(temporary) as add:
        add(rows)


def suspects_in(path: Path, splits: Mapping[str, Split]) -> dict[str, Captioned]:
    """Pictures of the table's likeliest wrong labels, and of its outliers. None, if the user has reshaped it since."""
    if not path.exists():
        return {}
    places: dict[tuple[str, str], tuple[Photos, int]] = {}
    for name, split in splits.items():
        photos = split.photos
        places |= {(name, cell(photos.name(row))): (photos, row) for row in split.rows.tolist()}

    def shown(row: dict[str, str], text: str) -> tuple[Image.Image, str]:
        return thumbnail(*places[row["split"], row["path"]]), f"{text}\n{Path(row['path']).name}"

    with suppress(OSError, KeyError, TypeError, ValueError, csv.Error), path.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row["split"], row["path"]) in places]
        wrong = [row for row in rows[:PICTURES] if row["suggested"] != row["label"]]
        outliers = sorted(rows, key=lambda row: -float(row["outlier_score"]))[: min(PICTURES, len(rows) // 20)]
        return {
            "wrong": [shown(row, f"labelled {row['label']}, looks like {row['suggested']}") for row in wrong],
            "outliers": [shown(row, row["label"]) for row in outliers],
        }
    return {}
