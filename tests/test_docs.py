"""What the documents, the experiments and the example promise."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib.resources import files

import pytest
from helpers import REPOSITORY, result_of, run
from torch import nn

import cropmill
from cropmill import UserError
from cropmill.augment import ops
from cropmill.config.compose import compose
from cropmill.config.settings import Settings
from cropmill.jobs import train
from cropmill.launch.job import Job

EXPERIMENTS = sorted(file.name.removesuffix(".yaml") for file in (files("cropmill.conf") / "experiment").iterdir())
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name != "probe"])  # which is in test_transfer.py
def test_every_experiment_trains_for_a_few_steps(name, tmp_path, monkeypatch):
    """On a few random pixels, with all else as the experiment has it but the sizes and the pretrained weights."""
    monkeypatch.setenv("CROPMILL_JOB", "")  # so that what the job puts there is undone
    config = compose("train", [f"experiment={name}", "data.root=.", "logger=csv", "model.pretrained=false"])
    own = "extra", "split_folders", "label_file", "path_column", "label_column", "split_column", "group_column"
    data = {key: value for key, value in config["data"].items() if key not in own}
    small = {"batch_size": 4, "image_size": 32, "eval_size": None, "start_size": data["start_size"] and 24, "count": 8}
    config["data"] = (
        data | small | {"_target_": "cropmill.data.sources.fake.fake", "channels": 1 if "mnist" in name else 3}
    )
    config["trainer"] |= {"max_steps": 2, "accelerator": "cpu"}
    config["model"] |= {"depth": 1} if name in ("imagenet_vit", "finetune") else {"widen": 1} if "wrn" in name else {}
    train.work(Job("train", str(tmp_path), config | {"overrides": []}))
    assert result_of(tmp_path)["steps"] == 2
    assert result_of(tmp_path)["test"]["count"] == 1
    shutil.rmtree(tmp_path / "checkpoints")
    header = (files("cropmill.conf") / "experiment" / f"{name}.yaml").read_text()
    is_measured = "# Measured: see docs/recipes.md." in header
    assert is_measured != ("# Measured: only a few steps have been run." in header)
    measured = (REPOSITORY / "docs/recipes.md").read_text().partition("## Measured")[2]
    assert is_measured == bool(re.search(rf"[`=]{name}\b.*\d%", measured))


def commands_in(text):
    lines = (
        line
        for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
        for line in block.replace("\\\n", "").splitlines()
    )
    words = (shlex.split(line.replace("python train.py", "cropmill train"), comments=True) for line in lines)
    return [own[1:] for own in words if own[:1] == ["cropmill"]]


def test_the_readmes_commands_run(photos, tmp_path, cli):
    """All but those that would download CIFAR-10, and with a small model from scratch for the pretrained one."""
    shutil.copytree(photos / "train", tmp_path / "photos")
    commands = [words for words in commands_in(PAGES[0].read_text()) if "data=cifar10" not in words]
    assert {"train", "inspect", "predict", "export"} <= {words[0] for words in commands}
    for words in commands:
        small = "model=small_cnn", "model.pretrained=false", "data.image_size=16", "trainer.max_steps=2"
        cli(*words, *(small if words[0] == "train" else ()))
    assert (tmp_path / "model.onnx").exists()
    assert (tmp_path / "predictions.csv").read_text().count("\n") == 31


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_documented_command_composes_and_every_link_leads_somewhere(page):
    text = page.read_text()
    for name, *words in commands_in(text):
        if not any(word.startswith(("resume=", "--config-dir", "hydra/launcher")) for word in words):
            firsts = [
                word if "[" in word or "search." in word else word.split(",")[0] for word in words if word != "-m"
            ]
            firsts = [word.replace("range(5)", "0") for word in firsts]
            config = compose(name.replace("-", "_"), [word.replace("data=pack", "data=folder") for word in firsts])
            if name == "train":
                Settings.of(config)  # which checks each value's type and range
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_every_op_preset_dataset_and_experiment_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    groups = (
        file.name.removesuffix(".yaml")
        for group in ("aug", "data", "model", "experiment", "debug", "module", "scheduler", "metrics", "callbacks")
        for file in (files("cropmill.conf") / group).iterdir()
    )
    assert [name for name in (*ops.__all__, *groups) if not re.search(rf"[`=]{name}[` \n]", text)] == []


def test_a_wheel_trains_the_example_project_from_its_own_folder(tmp_path):
    source, project = tmp_path / "source", shutil.copytree(REPOSITORY / "examples/own_project", tmp_path / "project")
    for name in "src", "conf":
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(REPOSITORY / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = set(wheel.namelist())
    own = [
        path for folder in (source / "src/cropmill", source / "conf") for path in folder.rglob("*") if path.is_file()
    ]
    assert {re.sub("^(src/cropmill|(?=conf))/?", "cropmill/", str(path.relative_to(source))) for path in own} <= shipped

    run(
        "train",
        "--config-dir",
        "conf",
        "experiment=shapes",
        "logger=csv",
        "hydra.run.dir=r",
        cwd=project,
        env={"PYTHONPATH": str(tmp_path / "site")},
    )
    assert result_of(project / "r")["test"]["top1"] > 0.95
    assert json.loads((project / "r/run.json").read_text())["command"].startswith("cropmill train experiment=shapes")
    with pytest.raises(UserError, match="trust=shapes"):
        cropmill.load_model(project / "r")
    assert isinstance(cropmill.load_model(project / "r", config_dir=project / "conf"), nn.Sequential)


def test_the_extending_pages_commands_run(tmp_path, cli):
    text = (REPOSITORY / "docs/extending.md").read_text()
    (tmp_path / "ideas.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    short = "trainer.max_steps=2", "trainer.accelerator=cpu", "logger=csv"
    for number, words in enumerate(commands_in(text)[:3]):
        cli(*words, *short, f"hydra.run.dir={number}")
    assert result_of(tmp_path / "0")["figures"]["train/gap"] > 0
    assert "train/gap" in (tmp_path / "0/report.html").read_text()
    assert result_of(tmp_path / "1")["monitor"]["value"] == result_of(tmp_path / "1")["val"]["f1"]
