import os
import shutil

import helpers
import pytest
import torch

# Read when huggingface_hub is first imported, so a fixture would be too late.
os.environ |= {"HF_ENDPOINT": "http://127.0.0.1:9", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="session", autouse=True)
def sealed(tmp_path_factory):
    """No test may find the developer's data or W&B login, or reach beyond this machine."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_", "PYTHONDONTWRITE"))]:
            patch.delenv(name)
        for name in "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC", "CROPMILL_DATA", "TORCH_HOME":
            patch.setenv(name, str(home / name))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("OMP_NUM_THREADS", "1")  # several tests run at a time, and spinning threads would slow them all
        torch.set_num_threads(1)
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, helpers.needs_gpu])])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes that differ in colour, with photos of many sizes, in train/ and test/."""
    root = tmp_path_factory.mktemp("photos")
    helpers.make_photos(root / "train", 10)
    helpers.make_photos(root / "test", 3, seed=100)
    return root


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """The command line within this process, with every worker started warm. Returns all that it printed."""
    from cropmill.cli import main
    from cropmill.system import CAN_FORK

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["cropmill"])
    monkeypatch.setattr("cropmill.launch.supervisor.starts_warm", lambda job: CAN_FORK and not job.env)

    def call(*words, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, words)))
        printed = "".join(capfd.readouterr())
        assert stop.value.code == status, printed
        return printed

    return call


@pytest.fixture
def quick(cli, monkeypatch):
    """Like `cli`, with jobs done in this process too, which takes a tenth of the time. For one device only."""
    from importlib import import_module
    from types import SimpleNamespace

    from cropmill.launch.worker import do

    def supervise(jobs, slots=None, watch=None, ended=None):
        for job in jobs:
            job.folder.path.mkdir(parents=True, exist_ok=True)
            job.folder.log.touch()
            do(job, import_module)
            ended(SimpleNamespace(job=job, pruned=False, process=SimpleNamespace(wait=lambda: 0)))
        return 0

    monkeypatch.setenv("CROPMILL_JOB", "")  # so that what a job puts there is undone
    monkeypatch.setattr("cropmill.commands.sweep.supervise", supervise)
    return cli


@pytest.fixture
def watchers(tmp_path, monkeypatch):
    """The callbacks in devices/watchers.py can be named. Lightning leaves `deterministic` on, so that is undone."""
    shutil.copy(helpers.REPOSITORY / "tests/devices/watchers.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    torch.use_deterministic_algorithms(False)
