"""The usual script for labelling a folder, with timm and a DataLoader: plain_predict.py <folder> <output> <workers>."""

import csv
import sys

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

if __name__ == "__main__":
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    images = ImageFolder(sys.argv[1], timm.data.create_transform(**timm.data.resolve_model_data_config(model)))
    with torch.inference_mode():
        best = torch.cat([model(batch).argmax(1) for batch, _ in DataLoader(images, 64, num_workers=int(sys.argv[3]))])
    with open(sys.argv[2], "w", newline="") as file:  # noqa: PTH123
        csv.writer(file).writerows(
            (path, label) for (path, _), label in zip(images.samples, best.tolist(), strict=True)
        )
