"""An ONNX file that `cropmill export` wrote, run by ONNX Runtime."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cropmill.config.extras import require
from cropmill.config.trust import findable, refuse_untrusted
from cropmill.errors import UserError
from cropmill.runs.checkpoint import ModelSpec

INPUT, OUTPUT = "images", "logits"


def weights_beside(path: Path) -> Path:
    """Where those go that are too large for the file itself."""
    return path.with_name(f"{path.name}.data")


class OnnxNetwork:
    """Runs on the calling thread alone, and several threads may call it at once."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # what fails is raised too
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)

    def __call__(self, images: Tensor) -> Tensor:
        return torch.from_numpy(self.session.run([OUTPUT], {INPUT: images.contiguous().numpy()})[0])


@dataclass(frozen=True)
class OnnxModel:
    network: OnnxNetwork
    spec: ModelSpec

    @classmethod
    def load(cls, path: Path, trust: Sequence[str] = (), config_dir: str | Path | None = None) -> "OnnxModel":
        """The network's own code isn't run, so only the user's preprocessing ops need trust."""
        require(f"ckpt={path}", "onnx", "onnxruntime")
        if not path.is_file():
            raise UserError(f"there is no {path}. Give a file that `cropmill export` wrote.")
        try:
            network = OnnxNetwork(path)
        except Exception as error:  # ONNX Runtime's have no base of their own
            reason = " ".join(str(error).split()).rpartition(" : ")[2].rpartition("failed:")[2].strip(" .")
            raise UserError(
                f"{path} is damaged, or ONNX Runtime can't load it: {reason}. Copy it again, with "
                f"{weights_beside(path).name} if it had one, or export it again."
            ) from error
        try:
            spec = ModelSpec.from_plain(
                json.loads(network.session.get_modelmeta().custom_metadata_map["cropmill"]), path
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UserError(
                f"{path} wasn't written by `cropmill export`, or has lost its metadata, so it names no classes or "
                "preprocessing. Export it from its run."
            ) from None
        ops = {"aug": {"eval": spec.preprocessing.ops}}
        refuse_untrusted(ops, str(path), trust, config_dir)
        with findable(ops, config_dir):
            size = spec.preprocessing.pipeline().size  # imports any ops of the user's while they can be found
        stated = [(INPUT, True, [spec.preprocessing.channels, *size]), (OUTPUT, True, [len(spec.classes)])]
        if _signature(network.session) != stated:
            raise UserError(f"{path} has been changed: its input or output doesn't fit its metadata. Export it again.")
        return cls(network, spec)


def _signature(session: Any) -> list[tuple[str, bool, list[object]]]:
    """Of the inputs and the first output: the name, whether it is float32 in any batch size, and a row's shape."""
    return [
        (own.name, own.type == "tensor(float)" and not isinstance(next(iter(own.shape), 0), int), own.shape[1:])
        for own in (*session.get_inputs(), *session.get_outputs()[:1])
    ]
