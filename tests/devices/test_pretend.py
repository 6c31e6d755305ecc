"""The GPU tests on a pretend device, in a process of their own."""

import os
import subprocess
import sys

import pytest
import torch
from helpers import REPOSITORY


@pytest.mark.skipif(torch.cuda.is_available(), reason="they run on the real one")
@pytest.mark.skipif(torch.__version__ < (2, 14), reason="the pretend device needs a newer torch")
def test_the_gpu_tests_pass_on_a_pretend_device(tmp_path):
    words = (
        "-p",
        "pretend_cuda",
        "-m",
        "gpu",
        "-k",
        "not compiled and not autocast",
        "--tb=short",
        f"--basetemp={tmp_path}",
    )
    path = os.pathsep.join(filter(None, [str(REPOSITORY / "tests/devices"), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *words],
        cwd=REPOSITORY,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]
