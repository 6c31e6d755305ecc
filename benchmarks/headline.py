"""`data=cifar10 aug=pad_crop` against stock Lightning, as whole commands."""

from benchmarks.inputs import Inputs
from benchmarks.timing import judge, own_outcome, peer_outcomes, show_outcomes
from cropmill.training.devices import best_accelerator, native_precision

EPOCHS = 50  # the dataset's own number


def run(inputs: Inputs) -> None:
    epochs, precision = inputs.epochs or EPOCHS, native_precision(best_accelerator())
    words = "data=cifar10", "aug=pad_crop", f"data.root='{inputs.cifar}'", f"trainer.max_epochs={epochs}"
    ours = own_outcome([*words, "logger.mode=offline"], inputs.scratch)
    workers = max(inputs.threads // 2, 2)  # they keep up, and more would only start slower
    theirs = f"data='{inputs.cifar}'", "aug=pad_crop", "model=resnet20", f"epochs={epochs}", f"precision={precision}"
    (stock,) = peer_outcomes(
        "stock_lightning.py", *theirs, f"workers={workers}", f"hydra.run.dir={inputs.scratch}/stock"
    )
    show_outcomes(f"ResNet-20 on CIFAR-10, {epochs} epochs, {precision}", {"cropmill": ours, "stock Lightning": stock})
    judge("training", stock.seconds / ours.seconds, 3)
    judge("whole command", stock.whole / ours.whole, 3)
