"""`data=cifar10 aug=pad_crop` in stock Lightning: stock_lightning.py <folder> <epochs> <precision> <workers> <output>.

It has the same network, split and schedule, and the usual advice for speed. Its last line holds its figures.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from PIL import Image
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchmetrics import Accuracy
from torchvision import transforms

from cropmill.models.resnet import CifarResNet

NORMALISE = [transforms.ToTensor(), transforms.Normalize((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616))]
AUGMENT = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]


class Cifar(Dataset):
    """As torchvision's CIFAR10 gives its items. That class would refuse a stand-in's files."""

    def __init__(self, folder, pattern, rows, steps):
        paths = sorted(Path(folder, "cifar-10-batches-py").glob(pattern))
        files = [pickle.loads(path.read_bytes(), encoding="latin1") for path in paths]
        self.images = (
            np.concatenate([file["data"] for file in files]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)[rows]
        )
        self.labels = [label for file in files for label in file["labels"]][rows]
        self.transform = transforms.Compose(steps)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.accuracy = (
            CifarResNet(10, 3).to(memory_format=torch.channels_last),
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
        schedule = torch.optim.lr_scheduler.OneCycleLR(sgd, 0.1, steps, pct_start=0.05, cycle_momentum=False)
        return [sgd], [{"scheduler": schedule, "interval": "step"}]


if __name__ == "__main__":
    folder, epochs, precision, workers, output = sys.argv[1:]
    options = {"num_workers": int(workers), "persistent_workers": True, "pin_memory": torch.cuda.is_available()}
    train = Cifar(folder, "data_batch_*", slice(40_000), AUGMENT + NORMALISE)
    val, test = (
        Cifar(folder, "data_batch_*", slice(40_000, None), NORMALISE),
        Cifar(folder, "test_batch", slice(None), NORMALISE),
    )
    trainer = pl.Trainer(
        devices=1,
        max_epochs=int(epochs),
        precision=precision,
        benchmark=True,
        default_root_dir=output,
        enable_progress_bar=False,
        callbacks=[pl.callbacks.ModelCheckpoint(monitor="top1", mode="max", save_last=True)],
    )
    started = time.perf_counter()
    trainer.fit(
        Module(), DataLoader(train, 128, shuffle=True, drop_last=True, **options), DataLoader(val, 1024, **options)
    )
    seconds = time.perf_counter() - started
    (scores,) = trainer.test(dataloaders=DataLoader(test, 1024, **options), ckpt_path="best", verbose=False)
    print(json.dumps({"top1": scores["top1"], "seconds": seconds}))
