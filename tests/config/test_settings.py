"""A setting takes effect or is refused."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from helpers import TINY, command, load, load_folder, result_of, rows_of, run, weights_of

from cropmill import UserError
from cropmill.config.compose import compose, flattened
from cropmill.launch.command_line import Launch
from cropmill.launch.naming import name_folders_for

BASE = (
    "logger=csv",
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
    "trainer.precision=32",
    "data.classes=[1,2]",
    "model.width=4",
)
# Another value for each key that says what is learned or how it is scored.
OTHER = [
    "seed=1",
    "data.root=photos",
    "data.batch_size=32",
    "data.image_size=12",
    "data.eval_size=12",
    "data.start_size=4",
    "data.grow=[0,0.1]",
    "data.channels=3",
    "data.classes=[1,3]",
    "data.include=*.jpg",
    "data.exclude=*.png",
    "data.multi_label=true",
    "data.label_separator=;",
    "data.val_fraction=0.2",
    "data.split_seed=1",
    "data.stride=2",
    "data.fraction=0.5",
    "data.balance=true",
    "data.one_batch=true",
    "data.flip=1",
    "data.exif=true",
    "data.value_range=[0,9]",
    "data.background=9",
    "data.normalize=half",
    "data.white=255",
    "data.crop_fraction=0.7",
    "data.crop_mode=squash",
    "data.interpolation=bicubic",
    "data.recipe.epochs=3",
    "data.recipe.pretrained=true",
    "data.recipe.weight_decay=0.1",
    "data.recipe.normalize=half",
    "data.recipe.crop_fraction=0.7",
    "data.recipe.crop=[]",
    "data.recipe.eval=[{Resize:{crop_fraction:0.7}},CenterCrop]",
    "data.recipe.only_own_classes=true",
    "data.mean=[0.1]",
    "data.std=[0.1]",
    "data.recipe.mean=[0.1]",
    "data.recipe.std=[0.1]",
    "aug.train=[RandomInvert]",
    "aug.eval=[{Resize:{crop_fraction:0.7}},CenterCrop]",
    "aug.flip=1",
    "aug.alternate_flip=true",
    "aug.mixup=1",
    "aug.cutmix=1",
    "aug.erase=1",
    "aug.views=2",
    "aug.dtype=bfloat16",
    "aug.sizes_for=16",
    "aug.normalize=half",
    "aug.crop_fraction=0.7",
    "model.pretrained=true",
    "model.finetune_lr_scale=2",
    "model.probe=true",
    "model.tail=1",
    "model.cached_views=1",
    "model.token_drop=0.5",
    "tiers=[{values:{data.start_size:4}}]",
    "model.small_stem=true",
    "model.drop_path=0.5",
    "model.freeze=true",
    "model.unfreeze=0.5",
    "model.width=8",
    "model.dropout=0.5",
    "model.init_from=nowhere",
    "optim.name=adamw",
    "optim.lr=0.01",
    "optim.default_lr.scratch=0.01",
    "optim.default_lr.pretrained=1",
    "optim.momentum=0.5",
    "optim.nesterov=false",
    "optim.betas=[0.5,0.5]",
    "optim.weight_decay=0.1",
    "optim.decay_all=true",
    "optim.layer_decay=0.5",
    "optim.schedule=linear",
    "optim.warmup=0.5",
    "optim.warmup_epochs=1",
    "optim.hold=0.5",
    "optim.milestones=[0.1]",
    "optim.gamma=0.5",
    "optim.loss=bce",
    "optim.label_smoothing=0.3",
    "optim.ema=0.5",
    "optim.ema_every=2",
    "optim.muon.momentum=0.5",
    "optim.muon.steps=2",
    "optim.muon.renormalize=true",
    "optim.muon.head_lr=1",
    "optim.muon.bias_lr=1",
    "optim.muon.rest_decay=0.01",
    "trainer.sync_batchnorm=true",
    "model.cuda_graph=true",
    "trainer.max_epochs=3",
    "trainer.max_steps=3",
    "trainer.limit_train_batches=2",
    "trainer.accumulate_grad_batches=2",
    "trainer.gradient_clip_val=0.01",
    "trainer.check_val_every_n_epoch=2",
    "trainer.log_every_n_steps=1",
    "loss._target_=torch.nn.MultiMarginLoss",
    "optim._target_=torch.optim.RMSprop",
    "scheduler._target_=torch.optim.lr_scheduler.LinearLR",
    "test.tta=flip",
    "test.precision=bf16",
    "test.enabled=false",
    "data.folds=3",
    "data.fold=1",
    "data.group_pattern=x",
    "logger.run_name=n",
    "logger.project=p",
    "logger.entity=e",
    "logger.group=g",
    "logger.tags=[t]",
    "logger.mode=online",
    "logger.upload=[code]",
    "sweep.parallel=2",
]
# These say where or how fast it runs, or act only when something happens. Other tests have them.
CIRCUMSTANCES = [
    "data._target_",
    "data.mirror",
    "data.eval_batch_size",
    "data.on_error",
    "data.threads",
    "data.cache",
    "data.cache_share",
    "data.compile",
    "data.recipe.standard",
    "model._target_",
    "model.compile",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
    "trainer.precision",
    "trainer.patience",
    "checkpoint.every_n_steps",
    "checkpoint.every_minutes",
    "checkpoint.monitor",
    "checkpoint.mode",
    "logger.name",
    "logger._target_",
    "module._target_",
    "pdb",
    "resume",
    "from",
    "trust",
]


def test_every_key_is_tried():
    keys = {
        key
        for key in flattened(compose("train", []))
        if not key.startswith(("choices.", "overrides", "callbacks", "metrics"))
    }
    assert keys == {word.partition("=")[0] for word in OTHER} | set(CIRCUMSTANCES)


@pytest.mark.parametrize(
    "context",
    [
        "",
        pytest.param("optim=adamw optim.schedule=step aug=usual data.flip=0.5", marks=pytest.mark.slow),
        pytest.param("optim=muon optim.schedule=one_cycle", marks=pytest.mark.slow),
    ],
)
def test_with_any_key_changed_the_run_differs_or_is_refused(context, quick, capfd, tmp_path):
    from cropmill.cli import main

    def outcome(*words):
        shutil.rmtree("r", ignore_errors=True)
        with pytest.raises(SystemExit) as stop:
            main(["train", *BASE, *context.split(), *words, "hydra.run.dir=r"])
        if stop.value.code:
            assert capfd.readouterr().err.startswith("error: ")
            assert not Path("r/metrics.csv").exists()
            return None
        rows = [{key: row[key] for key in row if "/" in key or key == "step"} for row in rows_of(Path("r/metrics.csv"))]
        return rows, [tensor.tolist() for tensor in weights_of(Path("r")).values()]

    usual = outcome()
    assert usual is not None
    assert outcome() == usual
    tried = [
        word for word in OTHER if not context or word.startswith(("optim.", "aug.flip", "aug.alt", "data.recipe.crop="))
    ]
    tried = [word for word in tried if word not in context.replace("optim=", "optim.name=")]
    assert [word for word in tried if outcome(word) == usual] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train +optimizer.lr=0.5", "no setting 'optimizer.lr' (closest: 'optim.lr')"),
        ("train +aug.cut_mix=1.0", "no setting 'aug.cut_mix' (closest: 'aug.cutmix')"),
        ("train +data.recipe.epoch=3", "closest: 'data.recipe.epochs'"),
        ("train +sweep.paralel=3", "closest: 'sweep.parallel'"),
        ("train ~optim.ema", "optim needs a value for 'ema'"),
        ("export ckpt=r +data.image_size=3", "`cropmill export` doesn't read it"),
        ("export ckpt=r +seed=3", "no setting 'seed'"),
        ("export ckpt=r data.root=x", "only int8=true reads images"),
        ("preview +aug.cut_mix=1.0", "closest: 'aug.cutmix'"),
        ("train +aug.padding=2", "aug=none doesn't use it"),
        ("train aug=none aug.flip=1", "aug.flip would have no effect"),
        ("train -m optim=adamw optim.momentum=0.1,0.9", "optim.momentum would have no effect"),
        ("train -m optim=sgd,adamw optim.momentum=0.1,0.9", "Jobs that differ only in it"),
        ("train -m aug=none aug.flip=0,1", "aug.flip would have no effect"),
        ("train -m seed=0,1 hydra.run.dir=r", "a sweep goes into hydra.sweep.dir"),
        ("train hydra.job.chdir=true", "hydra.job.chdir isn't supported"),
        ("train search=example optim=adamw optim.momentum=0.5", "optim.momentum would have no effect"),
        ("predict ckpt=r input=x data.classes=[a]", "`cropmill predict` doesn't read it"),
        ("evaluate ckpt=r aug.eval=[CenterCrop]", "the weights bring their own"),
        ("evaluate ckpt=r trainer.precision=bf16", "test.precision"),
        ("evaluate ckpt=r model.width=3", "the checkpoint brings its own network"),
        ("pack output=p optim.lr=1", "`cropmill pack` doesn't read it"),
        ("train optim.schedule=a,b", "\"optim.schedule='a,b'\""),
    ],
)
def test_what_would_have_no_effect_is_refused_before_any_work(words, message, cli, tmp_path):
    (line,) = cli(*words.split(), status=1).splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_key_that_is_interpolated_or_serves_some_jobs_takes_effect(quick, tmp_path):
    words = "+rate=0.03", "optim.lr=${rate}", "+name=mine", "hydra.sweep.dir=${name}", "optim.momentum=0.5"
    quick("train", "-m", *BASE, *words, "optim=sgd,adamw")
    assert yaml.safe_load(Path("mine/1/config.yaml").read_text())["optim"]["lr"] == 0.03
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/x.yaml").write_text("# @package _global_\noptimiser: {lr: 1}")
    assert "closest: 'optim.lr'" in quick("train", "--config-dir", "conf", "experiment=x", status=1)
    assert compose("train", ["experiment=cifar10_quick", "aug=none"])["aug"]["padding"] == 1


def test_a_training_commands_overrides_are_valid_for_the_commands_around_it(quick):
    words = (
        *BASE,
        "optim=adamw",
        "optim.betas=[0.8,0.9]",
        "test.tta=flip",
        "seed=3",
        "data.start_size=4",
        "checkpoint.every_n_steps=5",
    )
    for name in "inspect", "preview", "find-lr":
        quick(name, *words, "trust=mine", "sweep.parallel=1")
    assert load(*words).classes == ["1", "2"]
    with pytest.raises(UserError, match="no effect"):
        load("optim.betas=[0.8,0.9]")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.width=-4", "model.width is -4"),
        ("model=whitening model.widths=[0]", "model.widths is [0]"),
        ("model=timm model.name=resnet10t +model.stem_width=-4", "cannot build resnet10t"),
        ("data=fake data.count=many", "data.count is 'many'"),
        (f"logger.tags=[{'a' * 70}]", "W&B refuses logger.tags"),
        ("logger.project=team/proj", "A team goes in logger.entity"),
        ("data=folder data.root={photos}/train model=small_cnn test.tta=flip", "there is no test split"),
    ],
)
def test_a_bad_value_is_one_line_before_training(words, message, quick, photos):
    (line,) = quick("train", *words.format(photos=photos).split(), status=1).strip().splitlines()
    assert message in line


def test_a_donor_brings_its_own_network_and_learning_rate(quick, photos):
    data = "data=folder", f"data.root={photos}", "trainer.max_steps=1"
    quick("train", *data, *TINY, "hydra.run.dir=r")
    quick("train", *data, *TINY[2:], "model.init_from=r", "hydra.run.dir=child")
    config = yaml.safe_load(Path("child/config.yaml").read_text())
    assert (config["optim"]["lr"], config["model"]["width"], "name" in config["model"]) == (5e-4, 4, False)
    for words in ["model=small_cnn", "model.width=64"], ["+model.width=64"], ["model.pretrained=true"]:
        assert "can't take effect" in quick("train", *data, "model.init_from=r", *words, status=1)


def test_resuming_ignores_nothing(quick):
    quick("train", *BASE, "hydra.run.dir=r")
    longer = "trainer.max_epochs=3"
    assert "a resumed run stays in r" in quick("train", "resume=r", longer, "hydra.run.dir=other", status=1)
    assert "newest checkpoint" in quick("train", "resume=r/checkpoints/best.ckpt", longer, status=1)
    assert "only logger=wandb" in quick("train", "resume=r", longer, "logger.project=p", status=1)
    assert yaml.safe_load(quick("train", "resume=r", longer, "--cfg", "job"))["trainer"]["max_epochs"] == 3
    assert result_of(Path("r"))["steps"] == 8


def test_a_search_skips_invalid_values_and_passes_changes_on(quick, tmp_path):
    (tmp_path / "conf/search").mkdir(parents=True)
    (tmp_path / "conf/search/x.yaml").write_text("trials: 2\nspace:\n  optim.momentum: interval(0.1, 3)")
    assert "is skipped: optim.momentum is" in quick(
        "train", "--config-dir", "conf", *BASE, "search=x", "hydra.run.dir=s"
    )
    assert "can't change in a search" in quick("train", "resume=s", "trainer.max_epochs=5", status=1)
    quick("train", "resume=s", "--config-dir", "conf", "search.trials=3", "data.threads=7")
    threads = [yaml.safe_load(path.read_text())["data"]["threads"] for path in Path("s").glob("*/config.yaml")]
    assert sorted(threads, key=bool) == [None, None, 7]


def test_a_pack_remembers_what_it_is_given(cli, tmp_path):
    cli("pack", "output=p", "quality=90")
    assert load("data=pack", "data.root=p").train_pipeline().size == (8, 8)
    assert load("data=pack", "data.root=p").preprocessing.channels == 1
    cli("pack", "output=q", "data.split_seed=4", "data.channels=3", "data.normalize=half")
    data = load("data=pack", "data.root=q")
    assert data.preprocessing.target.normalisation.mean == (0.5,) * 3
    assert load("data=pack", "data.root=q", "aug=caffe").preprocessing.target.normalisation.bgr
    assert (
        data.dataset.val.rows.tolist()
        != load("data=pack", "data.root=q", "data.split_seed=0").dataset.val.rows.tolist()
    )


@pytest.mark.parametrize("epochs", [1, 2, 3, 4, 10])
def test_progressive_resizing_ends_at_full_size(epochs, photos):
    data = load_folder(photos, "data.start_size=16", f"trainer.max_epochs={epochs}")
    assert (data.size_in(0), data.size_in(epochs - 1)) == ((16, 16) if epochs > 1 else (32, 32), (32, 32))


def test_report_goes_by_resolved_configs_and_images(quick, photos, tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    shutil.copytree(photos, "set")
    words = "--config-dir", "conf", "experiment=x", "data=folder", "data.root=set", *TINY, "trainer.max_epochs=1"
    for seed, lr in enumerate([0.01, 0.01, 0.01, 0.02, 0.01]):
        Path("conf/experiment/x.yaml").write_text(f"# @package _global_\noptim: {{lr: {lr}}}")
        if seed == 4:
            Path("set/train/red/00.jpg").unlink()
        quick("train", *words, f"seed={seed}", f"hydra.run.dir=runs/{seed}")
        if seed == 2:
            quick("train", "resume=runs/2", "trainer.max_epochs=2")
    rows = [line for line in quick("report", "runs=runs").splitlines() if "finished" in line]
    assert len(rows) == 4
    assert [sum(word in row for row in rows) for word in ("2 finished", "max_epochs=2", "optim.lr=0.02")] == [1, 1, 1]


CALLBACK = """
import json, os
from hydra.experimental.callback import Callback
from torch import nn

class Tell(Callback):
    def on_job_end(self, config, job_return, **_):
        trained = os.path.exists(config.hydra.runtime.output_dir + "/checkpoints/last.ckpt")
        with open("told", "a") as file:
            print(json.dumps([job_return.status.name, trained]), file=file)

def network(num_classes, width, dropout):
    assert os.environ["MINE"] == "yes" and width == 4
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))
"""


@pytest.mark.slow
def test_hydras_environment_callbacks_and_home_folder(tmp_path):
    (tmp_path / "mine.py").write_text(CALLBACK)
    words = "+hydra.callbacks.tell._target_=mine.Tell", "+hydra.job.env_set.MINE=yes", "model._target_=mine.network"
    home = {"HOME": str(tmp_path / "home")}
    run("train", "-m", *BASE, *words, "model.width=4,5", "hydra.sweep.dir=~/s", cwd=tmp_path, env=home, status=1)
    told = list(map(json.loads, (tmp_path / "told").read_text().splitlines()))
    assert told == [["COMPLETED", True], ["FAILED", False]]
    assert (tmp_path / "home/s/multirun.yaml").exists()


@pytest.mark.parametrize("words", [("--help",), (*BASE, "hydra.run.dir=r")])
def test_a_closed_pipe_is_no_error(words, tmp_path):
    process = subprocess.Popen(command("train", *words), cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert len(words) == 1 or result_of(tmp_path / "r")["status"] == "finished"


def test_a_sweeps_jobs_are_composed_as_each_would_be_alone():
    name_folders_for([])
    words = ["data=digits,cifar10", "aug=pad_crop,cutout", "aug.padding=1,2", "optim=sgd,adamw"]
    jobs = Launch("train", "train", words, None, sweeps=True).jobs()
    assert len(jobs) == 16
    for job in jobs:
        assert job.config == compose("train", job.overrides)
