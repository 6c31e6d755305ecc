"""A run's report.html."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cropmill.data.loading.loader import Loader
from cropmill.data.split import Split
from cropmill.files import as_yaml
from cropmill.launch.job import Job
from cropmill.reports.charts import Series, confusion_image, line_chart
from cropmill.reports.pictures import PICTURES, Captioned, as_pictures, thumbnail
from cropmill.reports.render import write_page
from cropmill.reports.summary import score_table
from cropmill.runs.history import FIGURES, columns_for, read_history
from cropmill.training.datamodule import ImageData
from cropmill.training.metrics import Outcomes
from cropmill.training.task import AnyOutcomes

NAMED_CONFUSION_UP_TO = 20  # classes; with more, the matrix is a picture


def worst_mistakes(split: Split | None, outcomes: AnyOutcomes | None) -> Captioned:
    if split is None or outcomes is None:
        return []
    wrong = np.flatnonzero(~outcomes.right)
    return [
        (
            thumbnail(split.photos, int(outcomes.indices[n])),
            f"{outcomes.mistake(n, split.classes)}\n{Path(split.photos.name(int(outcomes.indices[n]))).name}",
        )
        for n in wrong[(-outcomes.losses[wrong]).argsort(kind="stable")[:PICTURES]]
    ]


def augmented_samples(data: ImageData) -> Captioned:
    """None, if training sees only evaluation's view."""
    if data.settings.model.cached_views == 1 or not data.total_steps:
        return []
    order, pipeline = data.train_order(), data.train_pipeline()
    split = order.split.only(order.rows(0)[:: order.views][:PICTURES])
    batch = next(
        iter(Loader(replace(order, split=split, batch_size=PICTURES, limit=1), pipeline, threads=data.threads))
    )
    names = map(split.label_of, batch.indices.tolist())
    return list(zip(as_pictures(batch.images, pipeline.target.normalisation), names, strict=True))


def write_report(
    job: Job,
    result: Mapping[str, Any],
    split: str,
    outcomes: AnyOutcomes | None,
    classes: Sequence[str],
    mistakes: Captioned,
    samples: Captioned,
    suspects: Mapping[str, Captioned] | None = None,
) -> None:
    rows, usual = read_history(job.folder.metrics), columns_for(FIGURES)
    curves = {
        "Loss": {"train/loss": "train, with smoothing", "val/loss": "val", "val_ema/loss": "val (EMA)"},
        "Top-1 accuracy": {"train/top1": "train, augmented", "val/top1": "val", "val_ema/top1": "val (EMA)"},
        "Learning rate": {"lr": "lr"},
        "Images a second": {"images_per_second": "training"},
    }
    for name in dict.fromkeys(name for row in rows for name in row if name not in usual):  # such as the user's own
        if not name.startswith("test/") and name != "train/top1":
            curves.setdefault(name.rpartition("/")[2], {})[name] = name
    charts = [
        line_chart(title, "epoch", [Series.of(name, rows, "epoch", key) for key, name in lines.items()])
        for title, lines in curves.items()
    ]
    write_page(
        job.folder.path / "report.html",
        "run.html",
        title=job.name or job.folder.path.name,
        command=job.typed_command,
        result=result,
        scores=score_table(result),
        split=split,
        charts=[chart for chart in charts if chart and result.get("steps") != 0],  # a probe alone has no curves
        mistakes=mistakes,
        samples=samples,
        suspects=suspects or {},
        config=as_yaml(job.config),
        per_class=outcomes.class_table(classes) if outcomes else {},
        **_confusion(outcomes, classes),
    )


def _confusion(outcomes: AnyOutcomes | None, classes: Sequence[str]) -> dict[str, Any]:
    found: dict[str, Any] = {"classes": classes, "confusion": None, "confusion_picture": None}
    if not isinstance(outcomes, Outcomes):
        return found
    if len(classes) <= NAMED_CONFUSION_UP_TO:
        return found | {"confusion": outcomes.confusion(len(classes)).tolist()}
    return found | {"confusion_picture": confusion_image(outcomes.labels, outcomes.guesses, len(classes))}
