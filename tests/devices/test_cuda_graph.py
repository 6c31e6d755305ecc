"""Replaying the training pass, on a GPU or on the pretend one."""

import pytest
import torch
from helpers import needs_gpu, weights_of
from torch import nn

from cropmill.errors import UserError
from cropmill.training.callbacks.speedups import TrainingPass
from cropmill.training.cuda_graph import Recording

pytestmark = [pytest.mark.gpu, needs_gpu, pytest.mark.usefixtures("watchers")]
EXACT = (
    "train", "logger=csv", "trainer.accelerator=cuda", "+trainer.deterministic=true", "trainer.precision=32",
    "trainer.max_epochs=2", "trainer.limit_train_batches=4", "aug=pad_crop", "data.batch_size=16", "test.enabled=false",
)  # fmt: skip


@pytest.mark.parametrize(
    ("choice", "recordings"),
    [
        ("model.dropout=0.3 optim.ema=0.9 trainer.gradient_clip_val=1", 1),
        (
            "model=resnet20 model.depth=8 model.drop_path=0.2 trainer.accumulate_grad_batches=3",
            1,
        ),
        ("model=resnet20 model.depth=8 data.image_size=16 data.start_size=8", 2),
        ("model.init_from=donor model.unfreeze=0.8", 5),
    ],
)
def test_it_changes_no_bit(choice, recordings, quick, tmp_path, monkeypatch):
    if "donor" in choice:
        quick(*EXACT, "model=resnet20", "model.depth=8", "hydra.run.dir=donor")
    replayed, replay = [], Recording.__call__
    monkeypatch.setattr(Recording, "__call__", lambda own, images: replayed.append(own) or replay(own, images))
    for replays in "true", "false":
        quick(*EXACT, *choice.split(), f"model.cuda_graph={replays}", f"hydra.run.dir=r-{replays}")
    assert (len(replayed), len(set(replayed))) == (8, recordings)
    torch.testing.assert_close(weights_of(tmp_path / "r-true"), weights_of(tmp_path / "r-false"), rtol=0, atol=0)


def test_a_second_pass_in_one_step_leaves_the_first_ones_activations_alone():
    network, images = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).cuda(), torch.randn(2, 5, 3).cuda()
    stand_in, gradients = TrainingPass(network, False, True, ["model.cuda_graph"]), []
    for stand_in.may_replay in True, False:
        loss = (stand_in(images[0]) * stand_in(images[1])).sum()
        gradients.append([own.cpu() for own in torch.autograd.grad(loss, list(network.parameters()))])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("scale", "reason"),
    [(lambda x: float(x.sum()), "waits for the GPU"), (lambda x: float(torch.rand(())), "random numbers on the CPU")],
)
def test_what_a_replay_would_freeze_is_not_recorded(scale, reason):
    network = nn.Linear(3, 2).cuda()
    network.forward = lambda x: nn.Linear.forward(network, x) * scale(x)
    stand_in = TrainingPass(network, False, True, ["model.cuda_graph"])
    stand_in.may_replay = True
    with pytest.raises(UserError, match=reason):
        stand_in(torch.ones(2, 3).cuda())
