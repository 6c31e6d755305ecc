"""`cropmill predict`: label images, and write each batch's rows as soon as they are known."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from rich.progress import MofNCompleteColumn

from cropmill.arguments import Count, checked_value
from cropmill.config.idle import no_effect
from cropmill.config.idle_rules import is_onnx
from cropmill.config.settings import Settings
from cropmill.config.trust import findable
from cropmill.console import bar, complain, say
from cropmill.data.decoding.files import Files
from cropmill.data.decoding.forgiving import Forgiving
from cropmill.data.decoding.policy import settle_policy
from cropmill.data.labels.label_files import is_of_predictions, text_files_in
from cropmill.data.labels.lists import listed_images
from cropmill.data.labels.text import SUFFIXES
from cropmill.data.loading.loader import Loader
from cropmill.data.loading.order import Order
from cropmill.data.loading.side_by_side import side_by_side
from cropmill.data.sources.listing import Walk, subfolders
from cropmill.data.sources.split_names import split_in
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.files import claim_outputs, given_path
from cropmill.jobs.scoring import onnx_model_for, scoring_batch_size, trained_for
from cropmill.launch.job import Job
from cropmill.models.parts import head_of
from cropmill.reports.predictions import embedding_file, prediction_file
from cropmill.runs.folder import shown
from cropmill.runs.onnx_model import OnnxModel
from cropmill.runs.trained import Trained, files_of
from cropmill.system import keep_freed_memory, usable_cores
from cropmill.training.devices import best_accelerator
from cropmill.training.task import task_of
from cropmill.training.views import logits_of

Model = Trained | OnnxModel


def run(jobs: Sequence[Job]) -> int:
    if len(jobs) > 1:
        raise UserError("predict writes one file. To label several places, give a list: input=[a,b].")
    job = jobs[0]
    settings, config = Settings.of(job.config), job.config
    output, top = given_path(config["output"]), checked_value(Count, config["top"], "top")
    embeddings = given_path(config["embeddings"]) if config["embeddings"] else None
    inputs = list(map(given_path, config["input"] if isinstance(config["input"], list) else [config["input"]]))
    for source in (source for source in inputs if not source.exists()):
        raise UserError(f"there is no {source}. Set input to an image, a folder or a list of paths.")
    for key in ("data.path_column", "data.image_folder") if not any(map(_is_list, inputs)) else ():
        if job.was_given(key):
            raise no_effect(key, "input has no list")
    if output.suffix.lower() not in (".csv", ".jsonl"):
        raise UserError(f"output is {output}, but it should end in .csv or .jsonl.")
    with findable(config, job.config_dir):
        trained = onnx_model_for(job, settings) if is_onnx(config["ckpt"]) else trained_for(job, settings)
    if trained.spec.thresholds and job.was_given("top"):
        raise no_effect("top", "with several labels an image, every class gets a column")
    paths = [path for source in inputs for path in _images_in(source, config["data"], trained.spec.data)]
    if not paths:
        raise UserError(f"there are no images in {', '.join(map(str, inputs))}. Check input.")
    read = [*(path for path in inputs if path.is_file()), *files_of(config["ckpt"]), *_label_tables(trained)]
    claim_outputs([output, *filter(None, [embeddings])], config["overwrite"], chain[str | Path](read, paths))
    files = Files(Path.cwd(), paths)
    threads = settings.data.threads or usable_cores()
    for note in settle_policy(
        [Split(files, np.zeros(len(paths)), ["unknown"])], trained.spec.preprocessing.pixels, threads
    )[1]:
        say(f"note: {note}")
    photos = Forgiving(files)
    _predict(job, settings, trained, photos, paths, output, top)

    for error in photos.errors.values():
        complain(f"unreadable: {error.name}: {error.reason}")
    done = len(paths) - len(photos.errors)
    say(
        f"Labelled {done:,} image(s) in {shown(output)}"
        + (f"; {len(photos.errors):,} couldn't be read." if photos.errors else ".")
    )
    return int(not done)


def _label_tables(trained: Model) -> list[Path]:
    """Those that the model learned from, which predictions must never replace."""
    root, found = Path(str(trained.spec.data.get("root"))), list[Path]()
    if str(trained.spec.data.get("_target_")).endswith(("sources.csv.csv", "sources.folder.folder")):
        with suppress(OSError):
            folders = [root, *(root / name for name in subfolders(root) if split_in(name))]
            found = [root] if root.is_file() else [path for folder in folders for path in text_files_in(folder)]
    return [path for path in found if path.suffix.lower() in (".csv", ".jsonl") and not is_of_predictions(path)]


def _is_list(source: Path) -> bool:
    return source.suffix.lower() in SUFFIXES and not source.is_dir()


def _images_in(source: Path, given: Mapping[str, object], trained_with: Mapping[str, object]) -> Iterator[str]:
    if source.is_dir():
        walk = Walk()
        yield from (os.path.join(source, name) for name in sorted(walk.images_under(source)))  # noqa: PTH118
        for note in walk.notes(source):
            say(f"note: {note}")
    elif _is_list(source):
        yield from listed_images(source, given, trained_with)
    else:
        yield str(source)


@torch.no_grad()
def _predict(
    job: Job, settings: Settings, model: Model, photos: Forgiving, paths: Sequence[str], output: Path, top: int
) -> None:
    accelerator = "cpu" if isinstance(model, OnnxModel) else settings.trainer.accelerator
    device = torch.device(best_accelerator() if accelerator == "auto" else accelerator.replace("gpu", "cuda"))
    pipeline, kind = model.spec.preprocessing.pipeline(), task_of(model.spec)
    keep_freed_memory()
    batch_size = scoring_batch_size(job, settings.data, pipeline.size, device.type)
    order = Order(Split(photos, np.zeros(len(paths)), ["unknown"]), batch_size, train=False)
    loader = Loader(order, pipeline, device=device, threads=settings.data.threads or usable_cores())
    as_asked = partial(logits_of, precision=settings.test.precision, tta=settings.test.tta)
    embedded: list[torch.Tensor] = []
    if isinstance(model, OnnxModel):
        scored = side_by_side(partial(as_asked, model.network), loader)
    else:
        head = head_of(model.network)
        network = model.for_scoring([pipeline.size]).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if job.config["embeddings"]:
            head.register_forward_pre_hook(lambda _, inputs: embedded.append(inputs[0]))
        scored = ((batch, as_asked(network, batch.images)) for batch in loader)

    with ExitStack() as stack:
        add = stack.enter_context(prediction_file(output))
        if job.config["embeddings"]:
            add_embeddings = stack.enter_context(embedding_file(given_path(job.config["embeddings"])))
        progress = stack.enter_context(bar(MofNCompleteColumn()))
        task = progress.add_task("Labelling", total=len(paths))
        for batch, logits in scored:
            answers = kind.answers(logits, top).tolist()
            read = [(n, index) for n, index in enumerate(batch.indices.tolist()) if index not in photos.errors]
            add([{"path": paths[index], **kind.prediction(answers[n])} for n, index in read])
            if embedded:  # the first is of the image as it is, before any test-time augmentation
                add_embeddings(embedded[0].flatten(1).float().cpu().numpy()[[n for n, _ in read]])
                embedded.clear()
            progress.advance(task, len(logits))
