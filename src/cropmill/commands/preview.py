"""`cropmill preview`: a contact sheet of originals, training draws and the evaluation view."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from cropmill.arguments import checked_value
from cropmill.augment.parse import describe
from cropmill.augment.random import keys_of
from cropmill.commands.sweep import name_by_differences
from cropmill.config.settings import Settings
from cropmill.config.trust import findable
from cropmill.console import facts, say
from cropmill.data.dataset import Dataset
from cropmill.data.loading.loader import Loader
from cropmill.data.loading.order import Order
from cropmill.data.splitting.holdout import shuffled_by_class
from cropmill.errors import UserError
from cropmill.files import atomically, claim_outputs, given_path
from cropmill.launch.job import Job
from cropmill.reports.pictures import as_pictures, thumbnail
from cropmill.reports.sheet import Section, contact_sheet
from cropmill.runs.folder import shown
from cropmill.system import usable_cores
from cropmill.training.datamodule import ImageData
from cropmill.training.inputs import files_read, read_dataset

Few = Annotated[int, Field(ge=1, le=32)]


def run(jobs: Sequence[Job]) -> int:
    first = jobs[0]
    images = checked_value(Few, first.config["images"] or (6 if len(jobs) == 1 else 2), "images")
    draws = checked_value(Few, first.config["draws"], "draws")
    output = given_path(first.config["output"] or Path(first.sweep or first.path, "preview.png"))
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise UserError(f"output is {output}, but it should end in .png, .jpg or .webp.")
    name_by_differences(jobs)
    for key in filter(
        lambda key: any(job.config[key] != first.config[key] for job in jobs), ("images", "draws", "output")
    ):
        raise UserError(f"a sweep's jobs share one sheet, so {key} can't vary. Give it one value.")
    sections = []
    for job in jobs:
        with findable(job.config, job.config_dir):
            settings = Settings.of(job.config)
            threads = settings.data.threads or usable_cores()
            dataset = read_dataset(settings.data, threads)
            claim_outputs([output], first.config["overwrite"], files_read(settings.data, dataset))
            sections.append(_section(job, ImageData.of_dataset(settings, dataset, "cpu", threads), images, draws))
    with atomically(output) as temporary:
        contact_sheet(["original", *(f"draw {n + 1}" for n in range(draws)), "evaluation"], sections).save(temporary)
    say(f"Contact sheet: {shown(output)}")
    return 0


def _section(job: Job, data: ImageData, count: int, draws: int) -> Section:
    settings, whole = data.settings, data.dataset.first
    in_turn = (
        row
        for rows in zip_longest(*(r[:count] for r in shuffled_by_class(whole, keys_of(settings.seed))))
        for row in rows
    )
    split = whole.only(np.array([row for row in in_turn if row is not None][:count]))
    pipeline = ImageData(settings, Dataset(split, None, None), data.preprocessing, "cpu", data.threads).train_pipeline()
    normalisation, rows = pipeline.target.normalisation, split.rows.tolist()

    pictures = {row: [thumbnail(split.photos, row, 224)] for row in rows}
    training = Loader(Order(split, len(split), train=True, seed=settings.seed), pipeline, threads=data.threads)
    evaluation = Loader(replace(training.order, train=False), data.eval_pipeline, threads=data.threads)
    for loader in *[training] * draws, evaluation:
        for batch in loader:
            for row, picture in zip(batch.indices.tolist(), as_pictures(batch.images, normalisation), strict=True):
                pictures[row].append(picture)

    title = job.name or f"aug={settings.choices['aug']}"
    statistics = f"mean {describe(normalisation.mean)}, std {describe(normalisation.std)}" + (
        ", BGR" if normalisation.bgr else ""
    )
    ops = {
        name: ", ".join(map(describe, own.ops)) or "nothing"
        for name, own in (("train", pipeline), ("eval", data.eval_pipeline))
    }
    say(title)
    facts(
        {
            f"  {name}": text
            for name, text in (ops | {"input": f"{pipeline.size[0]}×{pipeline.size[1]}, {statistics}"}).items()
        }
    )
    return Section(f"{title}: {ops['train']}", [(split.label_of(row), pictures[row]) for row in rows])
