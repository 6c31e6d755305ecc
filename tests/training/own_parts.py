"""A researcher's own code, which the tests name by `_target_`."""

import os
import signal

import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from torch import nn
from torchmetrics import Metric

import cropmill


class Rotating(cropmill.Classifier):
    """A second head, a second loss term, a hook and some state of its own."""

    def __init__(self, network, num_classes):
        super().__init__(network)
        self.head, self.seen = nn.Linear(num_classes, 2), 0

    def on_train_batch_start(self, batch, batch_idx):
        self.seen += 1

    def loss(self, batch):
        turned = torch.randint(2, ()).item()
        logits = self(batch.images.flip(2) if turned else batch.images)
        extra = nn.functional.cross_entropy(self.head(logits).float(), torch.full((len(logits),), turned))
        self.log("train/turn", extra, on_step=True, on_epoch=True)
        return self.criterion(logits, batch.labels) + extra / (1 + self.seen / 50)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["seen"] = self.seen

    def on_load_checkpoint(self, checkpoint):
        self.seen = checkpoint["seen"]


def squared(logits, targets):
    return (logits.softmax(1) - nn.functional.one_hot(targets, logits.shape[1])).square().sum(1).mean()


class Signum(torch.optim.Optimizer):
    def __init__(self, params, lr=0.003):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure):
        with torch.enable_grad():
            loss = closure()
        for group in self.param_groups:
            for own in group["params"]:
                average = self.state[own].setdefault("average", torch.zeros_like(own))
                own.sub_(average.lerp_(own.grad, 0.1).sign(), alpha=group["lr"])
        return loss


class Decay(torch.optim.lr_scheduler.LRScheduler):
    def get_lr(self):
        return [lr * 0.98**self.last_epoch for lr in self.base_lrs]


class Confidence(Metric):
    def __init__(self):
        super().__init__()
        self.add_state("sums", torch.zeros(2, dtype=torch.float64), "sum")

    def update(self, probabilities, labels):
        self.sums += torch.stack([probabilities.amax(1).double().sum(), torch.tensor(len(labels))])

    def compute(self):
        return self.sums[0] / self.sums[1]


class Counting(Callback):
    """Its count changes the weights, so a resume that forgot it would end elsewhere. STOP_AT is `step:signal`."""

    count = 0

    def on_train_batch_end(self, trainer, module, *_):
        self.count += 1
        module.log("count", self.count)
        with torch.no_grad():
            next(module.parameters()).mul_(1 - 1e-5 * self.count)
        step, _, name = os.environ.get("STOP_AT", "").partition(":")
        if step == str(trainer.global_step):
            os.kill(os.getpid(), signal.Signals[name])

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Lines(Logger):
    name, version = "lines", ""

    def __init__(self, save_dir):
        super().__init__()
        self.path = f"{save_dir}/lines.txt"

    def log_metrics(self, metrics, step):
        with open(self.path, "a") as file:  # noqa: PTH123
            print(*metrics, file=file)

    def log_hyperparams(self, *_):
        pass


class Backwards(cropmill.Classifier):
    """Its network learns the classes in the wrong order, so only `forward` gives right answers."""

    def forward(self, images):
        return super().forward(images).flip(1)


class WithFeatures(nn.Module):
    def __init__(self, num_classes, activation):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), activation), nn.Linear(32, num_classes)

    def forward(self, images):
        features = self.body(images)
        return self.head(features), features


class Faulty(cropmill.Classifier):
    def loss(self, batch):
        local = "in my loss"  # noqa: F841
        if os.environ.get("BREAK"):
            breakpoint()
            return super().loss(batch)
        return {}["a slip of mine"]


class OwnOptimiser(cropmill.Classifier):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
