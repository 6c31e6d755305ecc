"""`cropmill export`: write a model for use elsewhere, and check it against the original before keeping it."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from cropmill.arguments import checked_value
from cropmill.config.extras import require
from cropmill.console import facts
from cropmill.errors import UserError
from cropmill.files import claim_outputs, given_path, sync, writing
from cropmill.jobs.serving import recipe_for
from cropmill.launch.job import Job
from cropmill.models.weights import load_weights
from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.folder import shown
from cropmill.runs.onnx_model import INPUT, OUTPUT, OnnxNetwork, weights_beside
from cropmill.runs.trained import Trained, build_model, files_of

if TYPE_CHECKING:
    from cropmill.jobs.int8 import Int8

TOLERANCE = 1e-3  # of a logit, as a share of the largest
CHECKED_BATCHES = (1, 5)  # the export is traced with 2
ONNX_FILE_BYTES = 2_100_000_000  # of weights; a protocol buffer holds less than 2 GiB
Exported = Callable[[Tensor], Tensor]


def run(jobs: Sequence[Job]) -> int:
    kinds, outputs = zip(*map(_kind_and_output, jobs), strict=True)
    if "onnx" in kinds:
        require("format=onnx", "onnx", "onnx", "onnxruntime", "onnxscript")
    read = [file for job in jobs for file in files_of(job.config["ckpt"])]
    beside = [weights_beside(output) for kind, output in zip(kinds, outputs, strict=True) if kind == "onnx"]
    claim_outputs([*outputs, *beside], jobs[0].config["overwrite"], read)
    for job, kind, output in zip(jobs, kinds, outputs, strict=True):
        _export(job, kind, output)
    return 0


def _kind_and_output(job: Job) -> tuple[str, Path]:
    config = job.config
    suffix = Path(str(config["output"] or "")).suffix.lstrip(".")
    kind = checked_value(Literal["onnx", "pt2", "safetensors"], config["format"] or suffix or "onnx", "format")
    output = given_path(config["output"] or f"model.{kind}")
    if output.suffix == ".ckpt":
        raise UserError(f"output is {output}, which could overwrite a checkpoint. Give it the suffix .{kind}.")
    if checked_value(bool, config["int8"], "int8") and kind != "onnx":
        raise UserError(f"int8=true is only for ONNX, and the format is {kind}. Set format=onnx, or leave out int8.")
    return kind, output


def _int8_for(job: Job, trained: Trained, output: Path) -> "Int8":
    from cropmill.jobs.int8 import Int8  # which needs the extra, and waits for the data's libraries

    int8 = Int8(job, trained)
    claim_outputs([output], job.config["overwrite"], int8.files)
    return int8


def _export(job: Job, kind: str, output: Path) -> None:
    trained = Trained.load(Path(str(job.config["ckpt"])), job.config["trust"], job.config_dir)
    int8 = _int8_for(job, trained, output) if job.config["int8"] else None
    spec, metadata = trained.spec, metadata_of(trained.spec, kind)
    shape = (spec.preprocessing.channels, *spec.preprocessing.pipeline().size)

    for name in "torch.onnx", "torch.export", "onnxscript", "onnx_ir":
        logging.getLogger(name).setLevel(logging.ERROR)
    with _staged(output) as temporary, warnings.catch_warnings(action="ignore"), torch.no_grad():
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
        checks = {"checked": f"its logits match the checkpoint's to {difference:.1e}"}
        if int8:
            del exported  # or Windows would keep its files open
            checks = int8.replace(temporary)
        written = [output.with_name(path.name) for path in sorted(temporary.parent.iterdir())]
    sizes = " and ".join(f"{shown(path)} ({path.stat().st_size / 1e6:.1f} MB)" for path in written)
    facts(
        {
            "wrote": sizes + (". Keep them together: one ONNX file holds at most 2 GB" if len(written) > 1 else ""),
            "input": (
                f"normalised float32, any batch × {' × '.join(map(str, shape))}; its "
                "metadata has the preprocessing and classes"
            ),
            **(
                {"output": "logits; a class applies if its sigmoid reaches its entry in the metadata's thresholds"}
                if spec.thresholds
                else {}
            ),
            **checks,
        }
    )


def metadata_of(spec: ModelSpec, kind: str) -> dict[str, str]:
    # `data` names folders on the machine that trained. Only safetensors can be evaluated, and so needs `images`.
    spec = replace(spec, data={})
    spec = spec if kind == "safetensors" else replace(spec, images=None, temperature=1.0)
    plain = {
        "cropmill": spec.to_plain(),
        "classes": spec.classes,
        "preprocessing": spec.preprocessing.described(),
        "temperature": spec.temperature,
        "thresholds": spec.thresholds,
        "serving": recipe_for(spec) if kind == "onnx" else None,
    }
    return {key: json.dumps(value) for key, value in plain.items() if value is not None}


@contextmanager
def _staged(output: Path) -> Iterator[Path]:
    """The same name in a temporary folder. What is written there is moved beside `output`, and `output` itself last."""
    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f".partial.{output.name}.", dir=output.parent) as folder:
            yield Path(folder, output.name)
            for path in sorted(Path(folder).iterdir(), reverse=True):
                sync(path)
                path.replace(output.with_name(path.name))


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
            f"torch.export can't trace {trained.spec.architecture.name}: {reason}. Use format=safetensors."
        ) from error


def _to_onnx(program: Any, path: Path, metadata: dict[str, str]) -> Exported:
    import onnx_ir

    names = {"input_names": [INPUT], "output_names": [OUTPUT]}
    converted: Any = torch.onnx.export(program, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    graph = converted.model.graph
    for value in *graph.inputs, *graph.outputs:
        value.shape = type(value.shape)(["batch", *value.shape[1:]])
    for node in graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    converted.model.metadata_props.update(metadata)
    fits = sum(value.const_value.nbytes for value in graph.initializers.values()) <= ONNX_FILE_BYTES
    onnx_ir.save(converted.model, path, external_data=None if fits else weights_beside(path).name)
    return OnnxNetwork(path)


def _to_pt2(program: Any, path: Path, metadata: dict[str, str]) -> Exported:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, memory := io.BytesIO(), extra_files=metadata)  # torch's own writer hides a full disk
    path.write_bytes(memory.getbuffer())
    with path.open("rb") as file:
        return torch.export.load(file).module()


def _to_safetensors(trained: Trained, path: Path, metadata: dict[str, str]) -> Exported:
    from safetensors.torch import load_file, save

    state = {key: value.contiguous().clone() for key, value in trained.network.state_dict().items()}
    path.write_bytes(save(state, metadata))
    network = build_model(trained.spec)
    load_weights(network, load_file(path))
    return lambda images: network.eval()(images) / trained.spec.temperature
