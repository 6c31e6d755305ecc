"""Every torchvision classifier, and a small model of each timm family, through a whole job of one step."""

import os
import shutil

import pytest
import timm
import torch
from torchvision import models

import cropmill

pytestmark = [pytest.mark.zoo, pytest.mark.skipif("ALL_MODELS" not in os.environ, reason="run `make test-models`")]
SMALL = "atto", "pico", "nano", "tiny", "small", "_s", "b0", "18", "26", "50", "base", ""


def small_one(family):
    names = timm.list_models(module=family)
    return min(names, key=lambda name: (next(n for n, word in enumerate(SMALL) if word in name), len(name), name))


MODELS = [("torchvision", name) for name in models.list_models(models)]
MODELS += [("timm", small_one(family)) for family in timm.list_modules() if timm.list_models(module=family)]


def own_side(kind, name):
    if kind == "timm":
        side = config.input_size[1] if (config := timm.get_pretrained_cfg(name)) else 224
        return side if side <= 512 else 336  # which patches of 14, 16 and 48 divide
    return 299 if name == "inception_v3" else 224


def one_step(kind, name, side, folder):
    words = "data=fake", "data.count=4", "data.batch_size=2", "data.val_fraction=0", f"data.image_size={side}"
    words += f"model={kind}", f"model.name={name}", "optim.lr=1e-4", "optim.momentum=0", "trainer.max_steps=1"
    try:
        run = cropmill.train(
            *words, "trainer.accelerator=cpu", "trainer.precision=32", "logger=csv", f"hydra.run.dir={folder}"
        )
        assert run.result["steps"] == 1
        assert cropmill.load_model(run)(torch.zeros(1, 3, side, side)).shape == (1, 10)
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # some checkpoints are gigabytes


@pytest.mark.parametrize(("kind", "name"), MODELS)
def test_it_trains_at_its_own_size(kind, name, tmp_path):
    one_step(kind, name, own_side(kind, name), tmp_path / "r")


@pytest.mark.parametrize(("kind", "name"), MODELS)
def test_it_trains_on_small_images_or_is_refused_in_a_line(kind, name, tmp_path):
    try:
        one_step(kind, name, 32, tmp_path / "r")
    except cropmill.UserError as error:
        assert "\n" not in str(error)
        assert "data.image_size" in str(error)
        pytest.skip(str(error))
