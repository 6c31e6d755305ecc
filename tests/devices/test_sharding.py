"""FSDP and DDP on CPU processes, against each other."""

import shutil
import signal

import pytest
import torch
from helpers import losses_of, result_of, weights_of

RUN = (
    "train", "logger=csv", "trainer.accelerator=cpu", "trainer.precision=32", "model=resnet20", "model.depth=8",
    "trainer.max_steps=10", "trainer.limit_train_batches=4", "trainer.log_every_n_steps=1", "trainer.devices=2",
    "optim.ema=0.8", "trainer.gradient_clip_val=0.5", "checkpoint.every_n_steps=3", "optim.lr=0.05",
    "++callbacks.cut._target_=watchers.CutOff",
)  # fmt: skip
pytestmark = pytest.mark.usefixtures("watchers")


def assert_alike(ours, theirs):
    assert losses_of(ours) == pytest.approx(losses_of(theirs), rel=1e-3)
    torch.testing.assert_close(weights_of(ours), weights_of(theirs), rtol=0, atol=2e-3)
    assert result_of(ours)["test"]["loss"] == pytest.approx(result_of(theirs)["test"]["loss"], rel=1e-2)


def test_it_matches_ddp_resumes_exactly_and_its_checkpoints_load_anywhere(cli, tmp_path, monkeypatch):
    cli(*RUN, "hydra.run.dir=ddp")
    cli(*RUN, "trainer.strategy=fsdp", "hydra.run.dir=fsdp")
    assert_alike(tmp_path / "fsdp", tmp_path / "ddp")

    with monkeypatch.context() as patch:
        patch.setenv("CUT_AT", "7")
        cli(*RUN, "trainer.strategy=fsdp", "hydra.run.dir=r", status=128 + signal.SIGTERM)
    shutil.copytree(tmp_path / "r", tmp_path / "as_ddp")
    assert "Resuming at step 6" in cli("train", "resume=r", "trust=watchers")
    torch.testing.assert_close(weights_of(tmp_path / "r"), weights_of(tmp_path / "fsdp"), rtol=0, atol=0)
    # The momentum was stored in logical order, and DDP's weights are channels-last.
    cli("train", "resume=as_ddp", "trust=watchers", "trainer.strategy=ddp")
    assert_alike(tmp_path / "as_ddp", tmp_path / "ddp")

    more = "trust=watchers", "trainer.max_steps=12", "trainer.strategy=fsdp", "trainer.devices=1"
    cli("train", "resume=ddp", *more)
    assert result_of(tmp_path / "ddp")["steps"] == 12
    cli("evaluate", "ckpt=fsdp", "hydra.run.dir=scored")
    assert result_of(tmp_path / "scored")["test"]["loss"] == pytest.approx(
        result_of(tmp_path / "fsdp")["test"]["loss"], rel=1e-4
    )


@pytest.mark.slow
def test_muon_thawing_and_no_momentum_match_ddp(cli, tmp_path):
    cli(*RUN, "trainer.devices=1", "hydra.run.dir=donor")
    words = *RUN, "model.init_from=donor", "model.unfreeze=0.6", "optim=muon", "optim.momentum=0", "optim.lr=0.01"
    for strategy in "ddp", "fsdp":
        cli(*words, "optim.muon.renormalize=true", f"trainer.strategy={strategy}", f"hydra.run.dir={strategy}")
    assert_alike(tmp_path / "fsdp", tmp_path / "ddp")


@pytest.mark.slow
def test_ddp_on_three_ranks_resumes_exactly_though_its_buckets_are_laid_out_anew(cli, tmp_path, monkeypatch):
    words = *RUN, "trainer.devices=3", "data.batch_size=48", "trainer.gradient_clip_val=null"
    for strategy in "ddp", "fsdp":
        cli(*words, f"trainer.strategy={strategy}", f"hydra.run.dir={strategy}")
    assert_alike(tmp_path / "ddp", tmp_path / "fsdp")
    with monkeypatch.context() as patch:
        patch.setenv("CUT_AT", "7")
        cli(*words, "hydra.run.dir=r", status=128 + signal.SIGTERM)
    cli("train", "resume=r", "trust=watchers")
    torch.testing.assert_close(weights_of(tmp_path / "r"), weights_of(tmp_path / "ddp"), rtol=0, atol=0)
