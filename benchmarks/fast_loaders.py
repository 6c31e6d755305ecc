"""DALI, FFCV and SPDL, each set up as its documentation advises, to normalised float32 batches on the CPU."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.reference import Images
from benchmarks.timing import Epoch, passes
from cropmill.training.datamodule import ImageData


def _statistics(data: ImageData) -> tuple[Any, Any]:
    normalisation = data.preprocessing.target.normalisation
    return np.array(normalisation.mean, np.float32) * 255, np.array(normalisation.std, np.float32) * 255


def dali(data: ImageData, root: Path) -> Epoch:
    """The crop is fused with decoding. It works only when asked, or it would run on while others are being timed."""
    from nvidia.dali import fn, pipeline_def, types

    mean, std = _statistics(data)
    size = data.settings.data.batch_size

    @pipeline_def(batch_size=size, num_threads=data.threads, device_id=None, exec_async=False, exec_pipelined=False)
    def graph() -> Any:
        files, labels = fn.readers.file(file_root=str(root), random_shuffle=True, initial_fill=size)
        crops = fn.decoders.image_random_crop(
            files, device="cpu", random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        resized = fn.resize(crops, size=[224, 224], interp_type=types.INTERP_LINEAR, antialias=True)
        flips = fn.random.coin_flip()
        return fn.crop_mirror_normalize(
            resized, mean=mean.tolist(), std=std.tolist(), mirror=flips, output_layout="CHW"
        ), labels

    pipeline = graph()
    batches = len(data.train_split) // size

    def epoch() -> int:
        for _ in range(batches):
            assert pipeline.run()[0].shape()[0] == (3, 224, 224)
        return batches * size

    return epoch


def ffcv(data: ImageData, path: Path, times: int = 1, **stored_as: Any) -> Epoch:
    from ffcv import transforms
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    with contextlib.redirect_stderr(io.StringIO()):
        writer = DatasetWriter(
            str(path), {"image": RGBImageField(**stored_as), "label": IntField()}, num_workers=data.threads
        )
        writer.from_indexed_dataset(Images(data.train_split, lambda image: image))
    if data.train_split.image_size:
        crop = [SimpleRGBImageDecoder(), transforms.RandomTranslate(padding=4)]
    else:
        crop = [RandomResizedCropRGBImageDecoder((224, 224))]
    finish = [
        transforms.NormalizeImage(*_statistics(data), np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    pipelines = {
        "image": [*crop, transforms.RandomHorizontalFlip(), *finish],
        "label": [IntDecoder(), transforms.ToTensor()],
    }
    loader = Loader(
        str(path),
        data.settings.data.batch_size,
        data.threads,
        order=OrderOption.RANDOM,
        os_cache=True,
        pipelines=pipelines,
    )
    return passes(loader, times=times)


def spdl(data: ImageData) -> Epoch:
    """FFmpeg decodes, crops, scales and flips on SPDL's threads."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    paths, rng = Images(data.train_split, lambda image: image).items, np.random.default_rng(0)
    mean, std = (torch.from_numpy(values)[:, None, None] for values in _statistics(data))

    def decode(path: str) -> Any:
        packets = spdl.io.demux_image(path)
        height, width = packets.height, packets.width
        for _ in range(10):
            area, aspect = height * width * rng.uniform(0.08, 1), np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3)))
            h, w = round((area / aspect) ** 0.5), round((area * aspect) ** 0.5)
            if h <= height and w <= width:
                break
        h, w = min(h, height), min(w, width)
        crop = f"crop={w}:{h}:{rng.integers(width - w + 1)}:{rng.integers(height - h + 1)}"
        flip = ",hflip" if rng.random() < 0.5 else ""
        return spdl.io.decode_packets(
            packets, filter_desc=f"{crop},scale=224:224:flags=bilinear{flip},format=pix_fmts=rgb24"
        )

    def collate(frames: list[Any]) -> tuple[torch.Tensor]:
        return (spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2).float().sub_(mean).div_(std),)

    class Batches:
        def __iter__(self) -> Iterator[Any]:
            builder = (
                PipelineBuilder().add_source(rng.permutation(paths).tolist()).pipe(decode, concurrency=data.threads)
            )
            pipeline = (
                builder.aggregate(data.settings.data.batch_size)
                .pipe(collate)
                .add_sink(2)
                .build(num_threads=data.threads)
            )
            with pipeline.auto_stop():
                yield from pipeline

    decode(paths[0])
    return passes(Batches())
