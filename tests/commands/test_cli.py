import re
import subprocess
import sys

import pytest
from helpers import picture
from PIL import Image

from cropmill.cli import COMMANDS


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train optim.lrr=1", r"no setting 'optim.lrr' \(closest: 'optim.lr'\)"),
        ("train data=cifar1", r"no data 'cifar1' \(closest: 'cifar10'\)"),
        ("train aug=pad_crop aug.pading=2", "closest: 'aug.padding'"),
        ("train modle=resnet18", "closest: 'model'"),
        ("train -m optim.lrr=1,2", "closest: 'optim.lr'"),
        ("train optim.lr=0.1,0.2", "Add -m"),
        ("train optim.lr=fast", "optim.lr is 'fast', but it should be a valid number"),
        ("train optim.schedule=cos", "it should be 'cosine'"),
        ("train data.image_size=100000", "less than or equal to 8192"),
        ("train data=folder", "data.root needs a value"),
        ("train data=pack", "data.root needs a value"),
        ("train data=pack data.root=nowhere", "isn't a pack"),
        ("train model=timm", "model.name needs a value"),
        ("train cifar10", "Write key=value"),
        ("train resume=nowhere", "isn't a run folder"),
        ("trian", "closest: 'train'"),
        ("predict input=nowhere", "there is no nowhere"),
        ("export ckpt=nowhere", "there is no nowhere"),
        ("report", "no runs in outputs"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(words, message, cli, tmp_path):
    (line,) = cli(*words.split(), status=1).splitlines()
    assert re.match(f"error: .*{message}", line)
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.parametrize("name", COMMANDS)
def test_help(name, cli):
    assert name.replace("train", "train.py") in cli(name, "--help")


def test_the_command_line_imports_no_torch():
    code = "import sys, cropmill.cli, cropmill.commands.train; assert not {'torch', 'numpy'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_missing_extra_names_its_install_command(cli, monkeypatch):
    monkeypatch.setattr("cropmill.config.extras.find_spec", lambda name: None)
    assert 'pip install ".[search]"' in cli("train", "search=example", status=1)
    assert 'pip install ".[onnx]"' in cli("export", "ckpt=any", status=1)


def test_preview_draws_a_sheet_and_prints_the_ops(cli, photos, tmp_path):
    folder = tmp_path / "Zoë's photos (2026)"
    folder.symlink_to(photos)
    printed = cli("preview", "-m", "data=folder", f"data.root={folder}", "aug=cutout,jitter", "draws=3", "output=p.png")
    assert "Cutout()" in printed
    assert "ColorJitter(brightness=[0.6, 1.4]" in printed
    sheet = Image.open(tmp_path / "p.png")
    red, _, blue = sheet.getpixel((sheet.width - 70, 110))  # the first row's evaluation view, of the class blue
    assert blue > 2 * red
    assert sheet.height > 4 * 128


def test_inspect_reports_damage_and_leakage(cli, photos, tmp_path):
    import shutil

    assert "No unreadable files, and no duplicates" in cli("inspect", "data=folder", f"data.root={photos}")
    root = shutil.copytree(photos, tmp_path / "set")
    shutil.copy(root / "train/red/01.jpg", root / "test/red/<b>leak.jpg")
    Image.open(root / "train/blue/02.jpg").save(root / "train/blue/again.png")
    (root / "train/green/05.jpg").write_bytes(b"")
    printed = cli("inspect", "data=folder", "data.root=set", "output=page.html", status=1)
    assert re.search(r"across splits: .*train/red/01\.jpg.*leak\.jpg", printed)
    assert re.search(r"duplicates: .*02\.jpg.*again\.png", printed)
    assert re.search(r"unreadable: .*green/05\.jpg: it is empty", printed)
    assert re.search(r"blue +11 +3", printed)
    assert "&lt;b&gt;leak.jpg" in (tmp_path / "page.html").read_text()
    cli("inspect", "data=folder", "data.root=set", "data.on_error=skip")


def test_inspects_statistics_are_numpys(cli, tmp_path):
    import numpy as np

    for seed in range(4):
        (tmp_path / f"set/{seed % 2}").mkdir(parents=True, exist_ok=True)
        picture(20, 30, seed).save(tmp_path / f"set/{seed % 2}/{seed}.png")
    pixels = np.stack([picture(20, 30, seed) for seed in range(4)]).reshape(-1, 3) / 255
    printed = cli("inspect", "data=folder", "data.root=set")
    assert str(pixels.mean(0).round(4).tolist()) in printed
    assert str(pixels.std(0).round(4).tolist()) in printed
