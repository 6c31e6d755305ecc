"""Jordan's airbench94_muon recipe in plain PyTorch: airbench.py <CIFAR-10's folder> <runs> <compile mode or eager>.

Prints a line for each run. Its clock covers what the published one does: whitening, training and the augmented test.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

BATCH, EPOCHS, BIAS_EPOCHS, REACH = 2000, 8, 3, 2
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)


def read(folder, pattern):
    files = [pickle.loads(path.read_bytes(), encoding="latin1") for path in sorted(folder.glob(pattern))]
    pixels = torch.from_numpy(np.concatenate([file["data"] for file in files])).cuda().view(-1, 3, 32, 32)
    mean, std = (255 * torch.tensor(values, device="cuda").view(3, 1, 1) for values in (MEAN, STD))
    labels = torch.tensor([label for file in files for label in file["labels"]], device="cuda")
    return ((pixels - mean) / std).half().contiguous(memory_format=torch.channels_last), labels


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.whiten, self.head, layers = nn.Conv2d(3, 24, 2).half(), nn.Linear(256, 10, bias=False).half(), [nn.GELU()]
        for inputs, width in (24, 64), (64, 256), (256, 256):
            for own, pool in (inputs, [nn.MaxPool2d(2)]), (width, []):
                conv = nn.Conv2d(own, width, 3, padding=1, bias=False).half()
                layers += [conv, *pool, nn.BatchNorm2d(width, eps=1e-12, momentum=0.4), nn.GELU()]
        self.body = nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten())
        for layer in self.whiten, *self.layers(nn.BatchNorm2d):
            layer.weight.requires_grad_(False)

    def layers(self, kind):
        return [layer for layer in self.body if isinstance(layer, kind)]

    @torch.no_grad()
    def start_from(self, images):
        for layer in self.whiten, self.head, *self.layers(nn.Conv2d | nn.BatchNorm2d):
            layer.reset_parameters()
        for conv in self.layers(nn.Conv2d):
            nn.init.dirac_(conv.weight[: conv.in_channels])
        self.head.weight /= self.head.weight.std()
        patches = images.float().unfold(2, 2, 1).unfold(3, 2, 1).permute(0, 2, 3, 1, 4, 5).reshape(-1, 12)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
        self.whiten.weight.copy_(torch.cat([filters, -filters]))

    def forward(self, images, trains_bias=True):
        bias = self.whiten.bias if trains_bias else self.whiten.bias.detach()
        return self.head(self.body(functional.conv2d(images, self.whiten.weight, bias))) / 256


def orthogonalised(matrix):
    x = matrix.bfloat16()
    x = x / (x.norm() + 1e-7)
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.7750 * gram) @ x
    return x


def shifted(padded):
    side, count = 2 * REACH + 1, len(padded)
    choices, out = torch.randint(side**2, (count,), device="cuda"), torch.empty_like(padded[..., :32, :32])
    for choice in range(side**2):
        (top, left), rows = divmod(choice, side), choices == choice
        out[rows] = padded[rows, :, top : top + 32, left : left + 32]
    return out


@torch.no_grad()
def accuracy(network, images, labels):
    def mirrored(view):
        return (network(view).clone() + network(view.flip(3))) / 2

    def logits(batch):
        padded = functional.pad(batch, (1, 1, 1, 1), "reflect")
        return mirrored(batch) / 2 + (mirrored(padded[..., :32, :32]) + mirrored(padded[..., 2:, 2:])) / 4

    network.eval()
    return (torch.cat([logits(batch) for batch in images.split(BATCH)]).argmax(1) == labels).float().mean().item()


def train(network, turn, images, labels):
    network.train().start_from(images[:5000])
    filters, steps = [conv.weight for conv in network.layers(nn.Conv2d)], len(images) // BATCH
    velocities = list(map(torch.zeros_like, filters))
    others = [network.whiten.bias], [norm.bias for norm in network.layers(nn.BatchNorm2d)], [network.head.weight]
    rates, lengths = (0.053, 0.053, 0.67), (BIAS_EPOCHS * steps, EPOCHS * steps, EPOCHS * steps)
    groups = [{"params": own, "weight_decay": 2e-6 * BATCH / rate} for own, rate in zip(others, rates, strict=True)]
    sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True, fused=True)
    flipped = torch.where(torch.rand(len(images), 1, 1, 1, device="cuda") < 0.5, images.flip(3), images)
    padded = functional.pad(flipped, (REACH,) * 4, "reflect")
    for epoch in range(EPOCHS):
        views = shifted(padded).flip(3) if epoch % 2 else shifted(padded)
        for step, rows in enumerate(torch.randperm(len(images), device="cuda").split(BATCH)[:steps], epoch * steps):
            logits = network(views[rows], epoch < BIAS_EPOCHS)
            functional.cross_entropy(logits, labels[rows], label_smoothing=0.2, reduction="sum").backward()
            for group, rate, length in zip(sgd.param_groups, rates, lengths, strict=True):
                group["lr"] = rate * (1 - step / length)
            sgd.step()
            with torch.no_grad():
                for weight, velocity in zip(filters, velocities, strict=True):
                    update = weight.grad.add(velocity.mul_(0.6).add_(weight.grad), alpha=0.6)
                    weight.mul_(len(weight) ** 0.5 / weight.norm())
                    weight.sub_(turn(update.flatten(1)).view(weight.shape), alpha=0.24 * (1 - step / lengths[-1]))
            network.zero_grad()


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    folder, runs, mode = Path(sys.argv[1], "cifar-10-batches-py"), int(sys.argv[2]), sys.argv[3]
    training, test = read(folder, "data_batch_*"), read(folder, "test_batch")
    model = Network().to("cuda", memory_format=torch.channels_last)
    if mode != "eager":
        model.compile(mode=mode)
    newton_schulz = orthogonalised if mode == "eager" else torch.compile(orthogonalised)
    for _ in range(runs):
        torch.cuda.synchronize()
        started = time.perf_counter()
        train(model, newton_schulz, *training)
        top1 = accuracy(model, *test)
        print(json.dumps({"top1": top1, "seconds": time.perf_counter() - started}), flush=True)
