"""What must hold on a GPU. Without one, test_pretend.py runs these on a pretend device."""

import numpy as np
import pytest
import torch
from helpers import PRESETS, epoch, load, load_folder, needs_gpu, result_of, rows_of, weights_of

pytestmark = [pytest.mark.gpu, needs_gpu, pytest.mark.usefixtures("watchers")]
SHORT = "train", "logger=csv", "trainer.accelerator=cuda", "trainer.precision=32", "model.width=8"


@pytest.mark.parametrize(
    "waits",
    [
        lambda own: own.tolist(),
        torch.Tensor.cpu,
        torch.nonzero,
        float,
        lambda own: own.new_tensor([1.0]),
        lambda own: own[own > 0],
    ],
)
def test_the_device_notices_waits_and_mixed_devices(waits):
    there = torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="synchronizing"):
            waits(there)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_batchs_parameters_are_uploaded_together(photos, monkeypatch):
    data = load_folder(photos, "aug=autoaugment", "aug.erase=0.5", "data.batch_size=24")
    data.device, pinned, pin = torch.device("cuda", 0), [], torch.Tensor.pin_memory
    loader = data.train_dataloader()
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda own: pinned.append(own) or pin(own))
    next(iter(loader))
    assert len(pinned) == 2  # the steps' numbers, and the labels


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_gives_the_cpus_batches_within_a_level(preset, photos):
    for open_data in (
        lambda: load("data=fake", "data.count=64", "data.batch_size=16", f"aug={preset}"),
        lambda: load_folder(photos, f"aug={preset}"),
    ):
        here, there = open_data(), open_data()
        there.device = torch.device("cuda", 0)
        level = here.preprocessing.target.normalisation.scale.max()
        for name in "train_dataloader", "val_dataloader":
            loader = getattr(there, name)()
            assert loader.engine.device.type == "cuda"
            (images, labels, indices), theirs = epoch(loader), epoch(getattr(here, name)())
            assert (images - theirs[0]).abs().max() <= 1.001 * level
            assert torch.equal(labels, theirs[1])
            assert torch.equal(indices, theirs[2])


@pytest.mark.parametrize(
    "choice",
    [
        "aug=autoaugment aug.mixup=0.2 aug.cutmix=1 aug.erase=0.5 optim.ema=0.9 trainer.gradient_clip_val=1",
        "aug.train=[RandomResizedCrop,{GaussianBlur:{kernel_size:3}},GaussianNoise] optim=muon",
    ],
)
@pytest.mark.parametrize("source", ["digits", "folder"])
def test_a_steady_step_never_waits_for_the_device(choice, source, photos, quick, monkeypatch):
    monkeypatch.setattr("cropmill.data.loading.loader.BLOCK_PIXELS", 1)  # so that each step has the loader's work
    data = ["data=digits", "data.batch_size=8"]
    if source == "folder":
        data = ["data=folder", f"data.root={photos}", "data.image_size=16", "data.batch_size=2", "model=small_cnn"]
    watch = "++callbacks.watch={_target_:watchers.NoWaiting,first:3,last:9}"
    quick(*SHORT, *data, *choice.split(), watch, "trainer.max_steps=11")


def test_train_resume_evaluate_and_predict(photos, quick, tmp_path, monkeypatch):
    words = *SHORT, "data=folder", f"data.root={photos}", "model=small_cnn", "data.image_size=16", "data.batch_size=4"
    words += "trainer.max_epochs=4", "model.dropout=0.2", "optim.ema=0.5", "checkpoint.every_n_steps=1"
    words += "+trainer.deterministic=true", "++callbacks.cut._target_=watchers.CutOff"
    quick(*words, "hydra.run.dir=whole")
    with monkeypatch.context() as patch, pytest.raises(Exception, match="SIGTERM"):
        patch.setenv("CUT_AT", "9")
        quick(*words, "hydra.run.dir=r")
    assert "Resuming at step 9" in quick("train", "resume=r", "trust=watchers")
    torch.testing.assert_close(weights_of(tmp_path / "r"), weights_of(tmp_path / "whole"), rtol=0, atol=0)

    for device in "cuda", "cpu":
        quick("evaluate", "ckpt=r", f"trainer.accelerator={device}", f"hydra.run.dir={device}")
        scores, expected = result_of(tmp_path / device)["test"], result_of(tmp_path / "r")["test"]
        assert (scores["top1"], scores["loss"]) == pytest.approx((expected["top1"], expected["loss"]), abs=1e-4)
    quick(
        "predict", "ckpt=r", f"input={photos / 'test'}", "trainer.accelerator=cuda", "output=a.csv", "embeddings=a.npy"
    )
    ours, theirs = rows_of(tmp_path / "a.csv"), rows_of(tmp_path / "cpu/predictions.csv")
    assert [row["label"] for row in ours] == [row["label"] for row in theirs]
    assert len(np.load(tmp_path / "a.npy")) == 9


def test_a_probe_and_a_cached_trunk_give_what_they_do_on_the_cpu(quick, photos, tmp_path):
    common = "train", "data=folder", f"data.root={photos}", "data.image_size=16", "logger=csv", "trainer.precision=32"
    quick(*common, "model=small_cnn", "model.pretrained=false", "trainer.max_steps=1", "hydra.run.dir=donor")
    own = "model.init_from=donor", "model.probe=true", "model.freeze=true", "model.tail=1", "model.cached_views=1"
    for name in "cpu", "cuda":
        quick(*common, *own, "trainer.max_epochs=1", f"trainer.accelerator={name}", f"hydra.run.dir={name}")
    ours, theirs = (result_of(tmp_path / name) for name in ("cuda", "cpu"))
    assert ours["test"]["loss"] == pytest.approx(theirs["test"]["loss"], abs=0.02)
    assert len(rows_of(tmp_path / "cuda/suspects.csv")) == 30
