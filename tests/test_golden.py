"""Three recipes give the losses that they gave when these were recorded. A change here is a change to every result."""

from pathlib import Path

import pytest
from helpers import rows_of

COMMON = "logger=csv trainer.accelerator=cpu trainer.precision=32 trainer.log_every_n_steps=2 trainer.max_steps=8"
RECIPES = {
    "default": "",
    "regularised": "optim=adamw aug=randaugment aug.mixup=0.4 model.dropout=0.2 optim.ema=0.9 optim.layer_decay=0.8 "
    "trainer.accumulate_grad_batches=3 trainer.gradient_clip_val=1",
    "muon": "model=resnet20 optim=muon aug=pad_crop aug.padding=1 optim.loss=bce optim.schedule=one_cycle",
}
LOSSES = {
    "default": [2.19671, 1.35996, 1.00754, 0.839679, 2.17594],
    "regularised": [2.33914, 2.12948, 2.02197, 2.07989, 2.23237, 2.27127, 1.9085, 2.15106, 2.23809],
    "muon": [8.14422, 6.74589, 9.08474, 8.63914, 5.08767],
}


@pytest.mark.parametrize("name", RECIPES)
def test_golden_losses(name, quick):
    quick("train", *COMMON.split(), *RECIPES[name].split(), "hydra.run.dir=r")
    columns = "train/loss", "val/loss", "val_ema/loss"
    losses = [float(row[key]) for row in rows_of(Path("r/metrics.csv")) for key in columns if row[key]]
    assert losses == pytest.approx(LOSSES[name], rel=5e-3)  # other processors sum in another order
