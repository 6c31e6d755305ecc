"""`cropmill export`: write a model for use elsewhere, and check it against the original before keeping it."""

import json
import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cropmill.arguments import checked_value
from cropmill.errors import UserError
from cropmill.extras import require
from cropmill.output import atomically
from cropmill.runs.folder import shown
from cropmill.runs.job import Job
from cropmill.runs.trained import Trained
from cropmill.terminal import facts

TOLERANCE = 1e-3  # of a logit, as a share of the largest
CHECKED_BATCHES = (1, 5)  # the export is traced with 2
Exported = Callable[[Tensor], Tensor]


def run(jobs: Sequence[Job]) -> int:
    for job in jobs:
        _export(job)
    return 0


def _export(job: Job) -> None:
    config = job.config
    suffix = Path(str(config["output"] or "")).suffix.lstrip(".")
    kind = checked_value(Literal["onnx", "pt2", "safetensors"], config["format"] or suffix or "onnx", "format")
    output = Path(str(config["output"] or f"model.{kind}")).expanduser()
    if output.suffix == ".ckpt" or output.resolve() == Path(str(config["ckpt"])).resolve():
        raise UserError(f"output is {output}, which could overwrite a checkpoint. Give it the suffix .{kind}.")
    if kind == "onnx":
        require("format=onnx", "onnx", "onnx", "onnxruntime", "onnxscript")
    trained = Trained.load(Path(str(config["ckpt"])), config["trust"], job.config_dir)
    card = replace(trained.card, data={})  # which names folders on the machine that trained
    shape = (card.preprocessing.channels, *card.preprocessing.pipeline().size)
    metadata = {
        "cropmill": json.dumps(card.to_plain()),
        "classes": json.dumps(card.classes),
        "preprocessing": json.dumps(card.preprocessing.described()),
    }

    for name in "torch.onnx", "torch.export", "onnxscript", "onnx_ir":
        logging.getLogger(name).setLevel(logging.ERROR)
    with atomically(output) as temporary, warnings.catch_warnings(action="ignore"), torch.no_grad():
        if kind == "safetensors":
            exported = _to_safetensors(trained, temporary, metadata)
        else:
            exported = (_to_onnx if kind == "onnx" else _to_pt2)(_traced(trained, shape), temporary, metadata)
        difference = max(
            _difference(trained.network, exported, torch.randn(count, *shape)) for count in CHECKED_BATCHES
        )
        if not difference <= TOLERANCE:
            raise UserError(
                f"the export's logits differ from the checkpoint's by {difference:.1e}, "
                "so it wasn't kept. Try another format."
            )
    facts(
        {
            "wrote": f"{shown(output)} ({output.stat().st_size / 1e6:.1f} MB)",
            "input": (
                f"normalised float32, any batch × {' × '.join(map(str, shape))}; its "
                "metadata has the preprocessing and classes"
            ),
            "checked": f"its logits match the checkpoint's to {difference:.1e}",
        }
    )


def _difference(network: nn.Module, exported: Exported, images: Tensor) -> float:
    expected = network(images)
    return float(((exported(images) - expected).abs().max() / expected.abs().max().clamp(min=1)).nan_to_num(torch.inf))


def _traced(trained: Trained, shape: tuple[int, ...]) -> Any:
    try:
        return torch.export.export(
            trained.network, (torch.zeros(2, *shape),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
        )
    except Exception as error:
        reason = str(error).strip().splitlines()[0].rstrip(".")
        raise UserError(
            f"torch.export can't trace {trained.card.architecture.name}: {reason}. Use format=safetensors."
        ) from error


def _to_onnx(program: Any, path: Path, metadata: dict[str, str]) -> Exported:
    import onnxruntime

    names = {"input_names": ["images"], "output_names": ["logits"]}
    converted: Any = torch.onnx.export(program, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    graph = converted.model.graph
    for value in *graph.inputs, *graph.outputs:
        value.shape = type(value.shape)(["batch", *value.shape[1:]])
    for node in graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    converted.model.metadata_props.update(metadata)
    converted.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def _to_pt2(program: Any, path: Path, metadata: dict[str, str]) -> Exported:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    with path.open("wb+") as file:
        torch.export.save(program, file, extra_files=metadata)
        file.seek(0)
        return torch.export.load(file).module()


def _to_safetensors(trained: Trained, path: Path, metadata: dict[str, str]) -> Exported:
    from safetensors.torch import load_file, save_file

    save_file({key: value.contiguous().clone() for key, value in trained.network.state_dict().items()}, path, metadata)
    network = trained.card.architecture.build()
    network.load_state_dict(load_file(path))
    return network.eval()
