"""A stock Hydra and Lightning project, with cropmill's networks, splits and schedule, and the usual advice for speed.

    stock_lightning.py -m data=digits aug=none,pad_crop seed=0,1

Each job prints a line of JSON with its figures.
"""

import argparse
import json
import pickle
import time
from dataclasses import dataclass
from pathlib import Path

import hydra
import numpy as np
import pytorch_lightning as pl
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from PIL import Image
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchmetrics import Accuracy
from torchvision import transforms as t

from cropmill.models.resnet import CifarResNet
from cropmill.models.small import SmallCNN

PAD_CROP = [t.RandomCrop(32, padding=4), t.RandomHorizontalFlip()]
PRESETS = {  # what comes before ToTensor, and what comes after Normalize
    "pad_crop": (PAD_CROP, []),
    "cutout": (PAD_CROP, [t.RandomErasing(1, (0.25, 0.25), (1, 1))]),
    "trivialaugment": ([*PAD_CROP, t.TrivialAugmentWide()], [t.RandomErasing(0.1)]),
}


@dataclass
class Config:
    data: str = "digits"  # or CIFAR-10's folder
    stride: int = 1
    aug: str = "none"
    model: str = "small_cnn"
    batch_size: int = 128
    epochs: int = 1
    precision: str = "32-true"
    workers: int = 0
    seed: int = 0


class Images(Dataset):
    """As torchvision's CIFAR10 gives its items. That class would refuse a stand-in's files."""

    def __init__(self, images, labels, preset):
        before, after = PRESETS[preset]
        self.images, self.labels = np.ascontiguousarray(images), labels
        self.transform = t.Compose([*before, t.ToTensor(), t.Normalize([0.45], [0.25]), *after])

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def read(config):
    """All the images, their labels, and where the validation and the test images start."""
    if config.data == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return (digits.images * (255 / 16)).astype(np.uint8), digits.target, 1294, 1438
    paths = sorted(Path(config.data, "cifar-10-batches-py").glob("*_batch*"))
    files = [pickle.loads(path.read_bytes(), encoding="latin1") for path in paths]
    images = np.concatenate([file["data"] for file in files]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return images, np.concatenate([file["labels"] for file in files]), 40_000, 50_000


class Module(pl.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network, self.accuracy = (
            network.to(memory_format=torch.channels_last),
            Accuracy("multiclass", num_classes=10),
        )

    def forward(self, images):
        return self.network(images.contiguous(memory_format=torch.channels_last))

    def training_step(self, batch, batch_idx):
        loss = cross_entropy(self(batch[0]), batch[1], label_smoothing=0.1)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.accuracy.update(self(batch[0]), batch[1])
        self.log("top1", self.accuracy)

    test_step = validation_step

    def configure_optimizers(self):
        sgd = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(sgd, 0.1, steps, pct_start=0.06, cycle_momentum=False)
        return [sgd], [{"scheduler": schedule, "interval": "step"}]


ConfigStore.instance().store("config", Config)


argparse.ArgumentParser._check_help = lambda *_: None  # it fails on a help text of Hydra 1.3's


@hydra.main(None, "config", version_base="1.3")
def main(config):
    pl.seed_everything(config.seed, verbose=False)
    images, labels, val_from, test_from = read(config)
    on_gpu, channels = torch.cuda.is_available(), 3 if images.ndim == 4 else 1

    def loader(rows, is_training=False):
        if is_training and config.aug != "none":
            own = Images(images[rows], labels[rows], config.aug)
        else:  # normalised once
            pixels = torch.from_numpy(images[rows].reshape(-1, *images.shape[1:3], channels))
            own = TensorDataset((pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.25, torch.from_numpy(labels[rows]))
        size = config.batch_size * (8 if on_gpu and not is_training else 1)
        options = {"num_workers": config.workers, "persistent_workers": config.workers > 0, "pin_memory": on_gpu}
        return DataLoader(own, size, shuffle=is_training, drop_last=is_training, **options)

    network = CifarResNet(10, 3) if config.model == "resnet20" else SmallCNN(10, channels, images.shape[1:3])
    trainer = pl.Trainer(
        devices=1,
        max_epochs=config.epochs,
        precision=config.precision,
        benchmark=True,
        logger=pl.loggers.CSVLogger(HydraConfig.get().runtime.output_dir),
        enable_progress_bar=False,
        callbacks=[pl.callbacks.ModelCheckpoint(monitor="top1", mode="max", save_last=True)],
    )
    started = time.perf_counter()
    trainer.fit(Module(network), loader(slice(0, val_from, config.stride), True), loader(slice(val_from, test_from)))
    seconds = time.perf_counter() - started
    (scores,) = trainer.test(dataloaders=loader(slice(test_from, None)), ckpt_path="best", verbose=False)
    print(json.dumps({"top1": scores["top1"], "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
