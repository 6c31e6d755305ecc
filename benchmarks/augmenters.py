"""Heavy augmentation against torchvision, Albumentations and Kornia."""

import os
from importlib.util import find_spec

import torch
from torchvision import transforms

from benchmarks.inputs import Inputs
from benchmarks.reference import counterpart, data_loader, torchvision_loader
from benchmarks.timing import Epoch, passes, race, show
from cropmill.augment import ops
from cropmill.training.datamodule import ImageData

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks a server for the latest version

# pad_crop and then colour jitter with hue, which no preset is.
CIFAR_JITTER = (
    "aug.train=[{RandomCrop:{padding:4}},RandomHorizontalFlip,"
    "{ColorJitter:{brightness:0.4,contrast:0.4,saturation:0.4,hue:0.1}}]"
)


def albumentations(data: ImageData) -> Epoch | None:
    """In DataLoader workers, with OpenCV's decoder. It has no AutoAugment or TrivialAugment."""
    import albumentations as a
    import cv2

    cv2.setNumThreads(0)
    pipeline, steps = data.train_pipeline(), []
    for op in pipeline.ops:
        match op:
            case ops.RandomCrop():
                steps += [a.Pad(op.padding), a.RandomCrop(*pipeline.size)]
            case ops.RandomResizedCrop():
                steps.append(a.RandomResizedCrop(pipeline.size))
            case ops.RandomHorizontalFlip():
                steps.append(a.HorizontalFlip())
            case ops.ColorJitter():
                steps.append(a.ColorJitter(op.brightness, op.contrast, op.saturation, op.hue, p=1))
            case _:
                return None
    normalisation = pipeline.target.normalisation
    whole = a.Compose([*steps, a.Normalize(normalisation.mean, normalisation.std), a.ToTensorV2()])
    return passes(
        data_loader(
            data, lambda image: whole(image=image)["image"], lambda path: cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        )
    )


def kornia(data: ImageData) -> Epoch:
    """Workers decode and crop, and Kornia does the rest to whole batches. Its policies pick one op for a batch."""
    from kornia import augmentation as k

    pipeline, steps = data.train_pipeline(), []
    crop, *rest = pipeline.ops
    for op in rest:
        match op:
            case ops.RandomHorizontalFlip():
                steps.append(k.RandomHorizontalFlip())
            case ops.ColorJitter():
                steps.append(k.ColorJitter(op.brightness, op.contrast, op.saturation, op.hue))
            case ops.AutoAugment():
                steps.append(k.auto.AutoAugment())
            case ops.TrivialAugmentWide():
                steps.append(k.auto.TrivialAugment())
            case ops.RandomErasing():
                steps.append(k.RandomErasing(p=op.p))
    normalisation = pipeline.target.normalisation
    whole = torch.nn.Sequential(*steps, k.Normalize(normalisation.mean, normalisation.std))
    loader = data_loader(data, transforms.Compose([counterpart(crop, pipeline.target), transforms.PILToTensor()]))
    return passes(loader, lambda batch: torch.no_grad()(whole)(batch[0] / 255))


def run(inputs: Inputs) -> None:
    cases = {
        "32 px, pad_crop and colour jitter with hue": (inputs.load_cifar, CIFAR_JITTER, 8, 20),
        "32 px, jitter_strong": (inputs.load_cifar, "aug=jitter_strong", 8, 20),
        "32 px, trivialaugment": (inputs.load_cifar, "aug=trivialaugment", 8, 12),
        "224 px from JPEG files, jitter_strong": (inputs.load_photos, "aug=jitter_strong", 3, 3),
        "224 px from JPEG files, autoaugment": (inputs.load_photos, "aug=autoaugment", 3, 3),
    }
    for title, (load, choice, stride, target) in cases.items():
        if inputs.only not in title:
            continue
        part = load(choice, f"data.stride={stride}")
        contenders = {
            "cropmill": passes(load(choice).train_dataloader()),
            "torchvision": passes(torchvision_loader(part)),
        }
        targets = [("cropmill", "torchvision", target), ("cropmill", "Kornia", 2)]
        if find_spec("kornia"):
            contenders["Kornia"] = kornia(load(choice, f"data.stride={3 * stride}"))
        if find_spec("albumentations") and (epoch := albumentations(part)):
            contenders["Albumentations"] = epoch
            targets.append(("cropmill", "Albumentations", 2))
        show(title, race(contenders), targets)
