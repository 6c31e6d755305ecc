"""What only a real GPU can show: float16, compiling, CUDA graphs and NCCL."""

import os
import subprocess

import pytest
import timm
import torch
from helpers import command, losses_of, needs_gpu, result_of, weights_of

pytestmark = [pytest.mark.card, needs_gpu, pytest.mark.usefixtures("watchers")]
TRAIN = "train", "logger=csv", "trainer.accelerator=cuda"
EXACT = *TRAIN, "+trainer.deterministic=true", "trainer.max_epochs=3", "aug=pad_crop"


def test_float16_survives_a_skipped_first_step(quick, tmp_path):
    quick(*TRAIN, "trainer.precision=16", "++callbacks.own._target_=watchers.Overflow", "hydra.run.dir=r")
    assert result_of(tmp_path / "r")["test"]["top1"] > 0.9


@pytest.mark.parametrize(
    "choice",
    [
        "model=resnet20 trainer.precision=16 model.drop_path=0.2",
        "model=vit_mini optim=adamw",
        "model=whitening optim=muon data.image_size=32",
    ],
)
def test_a_cuda_graph_changes_no_bit_in_mixed_precision(choice, quick, tmp_path):
    for replays in "true", "false":
        quick(*EXACT, *choice.split(), f"model.cuda_graph={replays}", f"hydra.run.dir=r-{replays}")
    torch.testing.assert_close(weights_of(tmp_path / "r-true"), weights_of(tmp_path / "r-false"), rtol=0, atol=0)


@pytest.mark.parametrize(
    "choice",
    [
        "aug=trivialaugment data.compile=true model.compile=true",
        "trainer.precision=16 trainer.gradient_clip_val=1",
        "trainer=fsdp trainer.precision=16 optim.ema=0.9 trainer.gradient_clip_val=1",
        "trainer=fsdp optim=muon",
        "trainer=fsdp optim=adamw",
    ],
)
def test_it_learns_and_goes_on(choice, cli, tmp_path):
    assert "note: the network" not in cli(*TRAIN, *choice.split(), "trainer.max_epochs=10", "hydra.run.dir=r")
    cli("train", "resume=r", "trainer.max_epochs=20")
    assert result_of(tmp_path / "r")["test"]["top1"] > 0.9


def two_ranks(*words, cwd):
    """As srun's tasks that each see one GPU. Where there are two GPUs they meet through NCCL."""
    slurm = {"SLURM_NTASKS": "2", "SLURM_STEP_ID": "0", "SLURM_JOB_ID": str(os.getpid()), "SLURM_NODEID": "0"}
    gpus = torch.cuda.device_count()
    words += ("++callbacks.one._target_=watchers.OneCard",) if gpus == 1 else ()
    own = [{"SLURM_PROCID": str(n), "SLURM_LOCALID": str(n), "CUDA_VISIBLE_DEVICES": str(n % gpus)} for n in range(2)]
    ranks = [subprocess.Popen(command(*words), cwd=cwd, env=os.environ | slurm | env) for env in own]
    assert [rank.wait(150) for rank in ranks] == [0, 0]


def test_two_ranks_with_synchronised_norms_are_one_device(quick, tmp_path):
    """MobileNet's norms hold its activations."""
    assert isinstance(timm.create_model("mobilenetv3_small_050").bn1, timm.layers.BatchNormAct2d)
    words = *TRAIN, "model=timm", "model.name=mobilenetv3_small_050", "model.pretrained=false", "trainer.precision=32"
    words += "trainer.max_steps=3", "trainer.log_every_n_steps=1", "data.image_size=16", "optim.lr=0.01"
    two_ranks(*words, "trainer.sync_batchnorm=true", "hydra.run.dir=two", cwd=tmp_path)
    quick(*words, "hydra.run.dir=one")
    assert losses_of(tmp_path / "two") == pytest.approx(losses_of(tmp_path / "one"), rel=0.01)


def test_two_ranks_replay_graphs_and_change_no_bit(tmp_path):
    for replays in "true", "false":
        two_ranks(*EXACT, "model=resnet20", f"model.cuda_graph={replays}", f"hydra.run.dir=r-{replays}", cwd=tmp_path)
    torch.testing.assert_close(weights_of(tmp_path / "r-true"), weights_of(tmp_path / "r-false"), rtol=0, atol=0)
