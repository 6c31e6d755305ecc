"""Faults of GPUs, clusters and other systems that the CPU can show."""

import copy
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import timm
import torch
from helpers import epoch, load, load_folder, result_of
from torch import nn

import cropmill
from cropmill import system
from cropmill.config.compose import compose
from cropmill.config.settings import Settings
from cropmill.errors import UserError
from cropmill.jobs.speed import too_small_a_batch
from cropmill.launch.cluster import outside_launch
from cropmill.launch.sharing import VARIABLE, once, shared_folder
from cropmill.models.build import Architecture
from cropmill.training.callbacks.speedups import TrainingPass
from cropmill.training.callbacks.stopping import Agreeing
from cropmill.training.hardware import Hardware
from cropmill.training.optim import ready_state
from cropmill.training.strategies import SyncNorms

STEP = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", "SLURM_STEP_ID": "0"}


@pytest.fixture
def env(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return os.environ


def hardware_for(*words):
    trainer = Settings.of(compose("train", words)).trainer
    return Hardware.choose(trainer), trainer


@pytest.mark.parametrize("name", ["efficientnet_b0", "mobilenetv3_small_050", "regnetx_002", "resnet10t"])
def test_synchronised_norms_compute_the_same_function(name):
    network, images = timm.create_model(name), torch.randn(4, 3, 32, 32)
    expected = network(images)
    synchronised = SyncNorms().apply(network)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in synchronised.modules())
    torch.testing.assert_close(synchronised(images), expected)


def test_a_norm_that_would_lose_its_own_forward_is_refused():
    with pytest.raises(UserError, match="would replace 0, a SplitBatchNorm2d"):
        SyncNorms().apply(nn.Sequential(timm.layers.SplitBatchNorm2d(4)))


def test_fused_sgd_whose_first_step_is_skipped_goes_on_as_plain_sgd():
    def after_steps(fused):
        weight, scaler = nn.Parameter(torch.ones(64)), torch.amp.GradScaler("cpu", 4.0)
        optimiser = torch.optim.SGD([weight], 0.1, momentum=0.9, nesterov=True, fused=fused)
        ready_state(optimiser, "16-mixed")
        for factor in torch.inf, 1, 1:
            optimiser.zero_grad()
            scaler.scale((factor * weight).square().sum()).backward()
            scaler.step(optimiser)
            scaler.update()
        return weight

    torch.use_deterministic_algorithms(True)  # which fills fresh memory with NaN
    try:
        torch.testing.assert_close(after_steps(True), after_steps(False))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(("kind", "name"), [("torchvision", "mnasnet0_5"), ("timm", "vit_srelpos_small_patch16_224")])
def test_models_with_versions_or_fixed_sizes_train_and_load(kind, name, quick, tmp_path):
    words = (
        "data=fake",
        "data.count=4",
        "data.batch_size=2",
        f"model={kind}",
        f"model.name={name}",
        "data.val_fraction=0",
    )
    quick("train", *words, "logger=csv", "trainer.max_steps=1", "hydra.run.dir=r")
    quick("evaluate", "ckpt=r", "hydra.run.dir=e")
    assert result_of(tmp_path / "e")["test"]["count"] == 1


def test_a_narrow_strided_shortcut_has_the_right_gradient():
    """Left as it is, this one corrupts the heap."""
    plain, images = nn.Sequential(nn.Conv2d(13, 48, 1, 2), nn.Flatten()), torch.randn(2, 13, 112, 112)
    module = cropmill.Classifier(copy.deepcopy(plain))
    for network in plain, module:
        network(images).square().mean().backward()
    torch.testing.assert_close(module.network[0].weight.grad, plain[0].weight.grad)


def test_without_a_compiler_the_model_trains_eagerly_unless_compiling_was_demanded(tmp_path, capsys):
    from torch._inductor import config

    network, images = nn.Sequential(nn.Linear(3, 2), nn.Tanh()), torch.ones(4, 3)
    with config.patch({"cpp.cxx": (None, str(tmp_path / "no-compiler")), "force_disable_caches": True}):
        torch.compiler.reset()
        network.forward = lambda own: network[1](network[0](own)) * 2
        torch.testing.assert_close(TrainingPass(network, True, False, [])(images), network(images))
        assert "note: the network can't be compiled" in capsys.readouterr().out
        torch.compiler.reset()
        with pytest.raises(UserError, match=r"Set model\.compile=false"):
            TrainingPass(network, True, False, ["model.compile"])(images)


def test_growing_images_compile_each_kernel_once():
    torch.compiler.reset()
    words = (
        "data=fake",
        "data.count=32",
        "data.batch_size=8",
        "data.start_size=12",
        "trainer.max_epochs=5",
        "aug=resized_crop",
    )
    compiled, eager = (load(*words, f"data.compile={on}").train_dataloader() for on in ("true", "false"))
    sizes = set()
    for number in range(5):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            images = epoch(compiled)[0]
        assert torch.equal(images, epoch(eager)[0])
        sizes.add(images.shape[2])
    assert compiled.engine.compiles
    assert len(sizes) == 5


def test_an_interactive_shell_has_started_no_ranks(env):
    env.update(STEP, SLURM_PTY_PORT="1234")
    assert outside_launch() is None
    env["SLURM_TASK_PID"] = str(os.getpid())  # an srun that was typed in it
    assert outside_launch().ranks == 4


def test_nodes_may_have_different_numbers_of_tasks(env):
    env.update(STEP, SLURM_NTASKS="7", SLURM_STEP_TASKS_PER_NODE="3(x2),1", SLURM_NODEID="2", SLURM_PROCID="6")
    hardware, settings = hardware_for("trainer.accelerator=cpu")
    assert (hardware.ranks, hardware.nodes, hardware.per_node) == (7, 3, 1)
    assert hardware.trainer(settings).world_size == 7


@pytest.mark.parametrize(("usable", "share"), [(12, 12), (48, 12), (128, 12), (6, 6)])
def test_a_tasks_cores_are_divided_only_once(usable, share, env, monkeypatch):
    env.update(STEP, SLURM_CPUS_ON_NODE="48")
    monkeypatch.setattr("cropmill.training.hardware.usable_cores", lambda: usable)
    assert hardware_for("trainer.accelerator=cpu")[0].cores == share


def test_each_task_may_see_one_gpu(env, monkeypatch):
    env.update(STEP, SLURM_PROCID="3", SLURM_LOCALID="3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    hardware, settings = hardware_for("trainer.accelerator=cuda", "trainer.precision=32")
    strategy = hardware.trainer(settings).strategy
    assert (strategy.root_device, strategy.global_rank, strategy.world_size) == (torch.device("cuda", 0), 3, 4)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(UserError, match="srun has started 4 ranks on this node, but 2 GPU"):
        hardware_for("trainer.accelerator=cuda")


def test_ranks_agree_a_few_times_a_second_and_after_each_epoch(monkeypatch):
    run, clock = Mock(agreed_seconds=0.0, largest=Mock(side_effect=lambda *numbers: numbers)), Mock(return_value=0)
    monkeypatch.setattr("cropmill.training.callbacks.stopping.time", SimpleNamespace(perf_counter=clock))
    agreeing, trainer = Agreeing(run), SimpleNamespace(world_size=4)
    for step in range(1000):
        clock.return_value = 0.002 * step
        agreeing.between_steps(trainer, False)
    assert 6 <= run.largest.call_count <= 12
    agreeing.receive(signal.SIGTERM)
    agreeing.between_steps(trainer, True)
    assert run.signal == signal.SIGTERM


@pytest.mark.parametrize(("batch_size", "advice"), [(128, "32 images are too few"), (1024, None)])
def test_a_batch_too_small_for_its_gpus_is_told_of(batch_size, advice):
    data = load("data=fake", f"data.batch_size={batch_size}")
    architecture = Architecture(data.settings.model.target, 10, 3, (32, 32))
    run = SimpleNamespace(data=data, settings=data.settings, spec=SimpleNamespace(architecture=architecture))
    said = too_small_a_batch(run, architecture.build(), Hardware("cuda", 4, 1, "bf16-mixed"))
    assert said.startswith(advice) if advice else said is None


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "4:memory:/slurm/job_7/task_0\n3:cpu,cpuacct:/slurm\n0::/\n",
            {
                "memory/slurm/job_7/task_0/memory.limit_in_bytes": "9223372036854771712",
                "memory/slurm/job_7/memory.limit_in_bytes": "5000",
                "memory/slurm/job_7/memory.stat": "rss 1\ntotal_cache 3000\ntotal_rss 1500\ntotal_shmem 500",
                "cpu,cpuacct/slurm/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/slurm/cpu.cfs_period_us": "100000",
            },
        ),
        (
            "0::/job_7/task_0\n",
            {
                "job_7/task_0/memory.max": "max",
                "job_7/task_0/cpu.max": "max 100000",
                "job_7/memory.max": "5000",
                "job_7/memory.stat": "anon 1500\nfile 3000\nshmem 500",
                "cpu.max": "50000 100000",
            },
        ),
    ],
)
def test_the_limits_of_both_versions_of_cgroups_hold(own, files, tmp_path, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "CGROUPS", tmp_path)
    monkeypatch.setattr(system, "OWN_CGROUPS", tmp_path / "own")
    assert (system.free_memory(), system.usable_cores()) == (3000, 1)


def test_on_windows_ctrl_c_is_not_passed_on_and_all_else_ends_the_worker(monkeypatch):
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="win32"))
    process = Mock(spec=["kill"])
    system.send_signal(process, signal.SIGINT)
    assert not process.kill.called
    system.send_signal(process, signal.SIGTERM)
    assert process.kill.called


def test_shared_work_is_done_once_and_leaves_nothing_behind():
    make = Mock(side_effect=[OSError, 7])
    with shared_folder(), ThreadPoolExecutor(4) as pool:
        folder = os.environ[VARIABLE]
        asked = [pool.submit(once, "key", make) for _ in range(4)]
        assert sorted(own.result() for own in asked if not own.exception()) == [7] * 3
    assert make.call_count == 2
    assert not os.path.exists(folder)  # noqa: PTH110


def test_a_second_rank_lists_nothing_and_gets_the_same_batches(photos, monkeypatch):
    with shared_folder():
        first = load_folder(photos)
        fewer = load_folder(photos, "data.classes=[red,blue]")
        monkeypatch.setattr("cropmill.training.inputs.read_dataset", None)
        second = load_folder(photos)
    assert len(fewer.classes) == 2
    torch.testing.assert_close(epoch(second.train_dataloader()), epoch(first.train_dataloader()), rtol=0, atol=0)
