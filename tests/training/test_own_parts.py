"""A module, loss, optimiser, scheduler, metric, callback and logger from outside."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import pytorch_lightning
import torch
from helpers import REPOSITORY, command, load, result_of, rows_of, run, weights_of
from pytorch_lightning import Callback, Trainer
from sklearn import metrics

import cropmill

PLAIN = "train", "logger=csv", "trainer.accelerator=cpu", "trainer.precision=32", "model.width=8"
SHORT = *PLAIN, "trainer.max_epochs=2", "hydra.run.dir=r"
ALL_OWN = (
    "module._target_=own_parts.Rotating", "loss._target_=own_parts.squared", "optim._target_=own_parts.Signum",
    "scheduler._target_=own_parts.Decay", "++metrics.confidence._target_=own_parts.Confidence",
    "++callbacks.counting._target_=own_parts.Counting", "logger._target_=own_parts.Lines", "trainer.max_epochs=3",
    "checkpoint.every_n_steps=4", "trainer.log_every_n_steps=3", "trainer.accelerator=cpu", "model.width=8",
)  # fmt: skip
EXAMPLES = sorted((REPOSITORY / "examples/ideas").glob("*.py"))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for file in Path(__file__).with_name("own_parts.py"), *EXAMPLES:
        shutil.copy(file, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


def column(name, folder="r"):
    return [float(row[name]) for row in rows_of(Path(folder, "metrics.csv")) if row[name]]


def untimed(folder):
    timings = "seconds", "images_per_second", "data_wait"
    return [{k: v for k, v in row.items() if k not in timings} for row in rows_of(folder / "metrics.csv")]


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run_of_own_parts_is_killed_and_ends_with_the_same_bits(devices, tmp_path, cli):
    words, again = ("train", *ALL_OWN, f"trainer.devices={devices}"), ("train", "resume=r", "trust=own_parts")
    cli(*words, "hydra.run.dir=whole")
    for stop, own in ("14:SIGKILL", (*words, "hydra.run.dir=r")), ("40:SIGTERM", again):  # an epoch's last batch
        done = subprocess.run(command(*own), env=os.environ | {"STOP_AT": stop}, capture_output=True)
        assert done.returncode
        assert result_of(tmp_path / "r")["status"] != "finished"
    assert "Resuming at step 40" in cli(*again)

    whole, resumed = tmp_path / "whole", tmp_path / "r"
    torch.testing.assert_close(weights_of(resumed), weights_of(whole), rtol=0, atol=0)
    assert untimed(resumed) == untimed(whole)
    assert result_of(resumed)["test"] == result_of(whole)["test"]
    assert result_of(resumed)["figures"]["count"] == column("count")[-1] == 60
    assert 0.1 < result_of(resumed)["test"]["confidence"] <= 1
    assert len(column("val/confidence")) == len(column("train/turn_epoch")) == 3
    assert column("lr")[-1] == pytest.approx(0.003 * 0.98**59)
    assert {"count", "train/turn", "val/confidence"} <= set((resumed / "lines.txt").read_text().split())
    stored = torch.load(resumed / "checkpoints/last.ckpt", weights_only=True)
    assert len(stored["optimizer_states"][0]["state"]) == sum(
        "weight" in k or "bias" in k for k in stored["state_dict"]
    )


@pytest.mark.parametrize("devices", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_torchmetrics_metric_is_scikit_learns(devices, tmp_path, cli):
    words = "metrics=f1", "++metrics.auroc._target_=torchmetrics.classification.MulticlassAUROC", "data.batch_size=48"
    cli(*PLAIN, *words, "trainer.max_steps=9", f"trainer.devices={devices}", "hydra.run.dir=r")
    model, data, result = cropmill.load_model("r"), load(), result_of(tmp_path / "r")
    for name, loader in ("val", data.val_dataloader()), ("test", data.test_dataloader()):
        images, labels, _ = map(torch.cat, zip(*loader, strict=True))
        with torch.no_grad():
            logits = model(images).double()
        assert 0.1 < result[name]["f1"] < 0.98
        assert result[name]["f1"] == pytest.approx(metrics.f1_score(labels, logits.argmax(1), average="macro"))
    chances = logits.softmax(1)
    assert result["test"]["auroc"] == pytest.approx(metrics.roc_auc_score(labels, chances, multi_class="ovr"), abs=1e-4)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_short_and_learns_by_its_own_command(example, quick):
    text = example.read_text()
    assert text.count("\n") < 40
    words = text.partition("cropmill train ")[2].partition("\n")[0].removesuffix('"""').split()
    quick(*PLAIN, *(word.replace("pad_crop", "usual") for word in words), "trainer.max_epochs=4", "hydra.run.dir=r")
    assert result_of(Path("r"))["test"]["top1"] > 0.9


def test_a_focal_loss_with_no_focus_is_cross_entropy():
    from focal import FocalLoss

    logits, labels = torch.randn(9, 4), torch.randint(4, (9,))
    torch.testing.assert_close(FocalLoss(0)(logits, labels), torch.nn.functional.cross_entropy(logits, labels))


def test_the_libraries_classes_need_no_glue(quick):
    printed = quick(
        *PLAIN, "hydra.run.dir=r", "++optim._target_=torch.optim.RMSprop", "callbacks=lr_monitor",
        "++scheduler._target_=timm.scheduler.CosineLRScheduler", "++loss._target_=timm.loss.LabelSmoothingCrossEntropy",
        "++callbacks.stop._target_=pytorch_lightning.callbacks.EarlyStopping", "+callbacks.stop.monitor=val/loss",
        "+callbacks.stop.patience=1", "+callbacks.stop.min_delta=1e9", "trainer.max_epochs=4",
        "trainer.log_every_n_steps=10",
    )  # fmt: skip
    assert "Stopped early, as a callback asked" in printed
    assert result_of(Path("r"))["steps"] == 40
    assert column("lr")[-1] == pytest.approx(0.005, rel=0.1)  # half of RMSprop's own default, halfway down
    assert column("lr-RMSprop/pg1")


def test_lightnings_weight_averaging_gives_the_weights_that_are_scored(quick):
    if not hasattr(pytorch_lightning.callbacks, "WeightAveraging"):
        pytest.skip("this Lightning has no WeightAveraging")
    quick(*SHORT, "++callbacks.average._target_=pytorch_lightning.callbacks.WeightAveraging")
    stored = torch.load("r/checkpoints/best.ckpt", weights_only=True)
    assert not torch.equal(*(stored[own]["network.head.weight"] for own in ("state_dict", "current_model_state")))
    for split in "val", "test":
        quick("evaluate", "ckpt=r", f"split={split}", f"hydra.run.dir={split}")
        assert result_of(Path(split))[split]["loss"] == pytest.approx(result_of(Path("r"))[split]["loss"], rel=1e-4)


def test_a_plateau_scheduler_and_patience_follow_any_figure_downwards(quick):
    words = "checkpoint.monitor=count", "checkpoint.mode=min", "++callbacks.counting._target_=own_parts.Counting"
    quick(*PLAIN, *words, "scheduler=plateau", "scheduler.patience=0", "trainer.patience=3", "hydra.run.dir=r")
    result = result_of(Path("r"))
    assert (result["steps"], result["val"]["step"], result["monitor"]["value"]) == (80, 20, 20)
    assert sorted(set(column("lr"))) == pytest.approx([0.001, 0.01, 0.1])


def test_a_subclasss_forward_is_used_wherever_the_model_is(quick):
    quick(*SHORT, "module._target_=own_parts.Backwards")
    result = result_of(Path("r"))
    assert min(result["val"]["top1"], result["test"]["top1"]) > 0.9
    quick("evaluate", "ckpt=r", "trust=own_parts", "hydra.run.dir=e")
    assert result_of(Path("e"))["test"]["top1"] == result["test"]["top1"]
    batch = next(iter(load().test_dataloader()))
    assert (cropmill.load_model("r", trust=["own_parts"])(batch.images).argmax(1) == batch.labels).float().mean() > 0.9
    with pytest.raises(cropmill.UserError, match="trust=own_parts"):
        cropmill.load_model("r")


def test_a_network_may_take_a_nested_target_and_return_a_tuple(quick):
    model = "~model.width", "~model.dropout", "model._target_=own_parts.WithFeatures"
    quick(*SHORT[:4], *SHORT[5:], *model, "++model.activation._target_=torch.nn.Tanh")
    assert result_of(Path("r"))["test"]["top1"] > 0.8
    assert isinstance(cropmill.load_model("r", trust=["own_parts"]).body[2], torch.nn.Tanh)


@pytest.mark.parametrize("key", ["loss", "callbacks.x", "metrics.x", "logger", "optim", "module.deep.down"])
def test_a_stored_config_runs_no_code_from_any_part(key, quick):
    from omegaconf import OmegaConf

    quick(*PLAIN, "trainer.max_steps=1", "hydra.run.dir=r")
    config = OmegaConf.load("r/config.yaml")
    OmegaConf.update(config, f"{key}._target_", "os.getcwd")
    OmegaConf.save(config, "r/config.yaml")
    assert "os.getcwd, which isn't part of cropmill" in quick("train", "resume=r", "trainer.max_steps=2", status=1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("optim._target_=torch.optim.RMSProp", "closest: 'RMSprop'"),
        ("optim._target_=torch.optim.RMSprop +optim.alhpa=0.9", "closest: 'alpha'"),
        ("+optim.alpha=0.9", "no setting 'optim.alpha'"),
        ("+loss.gamma=2", "has no setting 'gamma'"),
        ("scheduler._target_=torch.optim.lr_scheduler.StepLR", "+scheduler.step_size="),
        ("scheduler=plateau optim.schedule=step", "optim.schedule"),
        ("++callbacks.x._target_=torch.nn.ReLU", "should give a Callback"),
        ("++metrics.x._target_=torchmetrics.classification.BinaryF1Score", "Multiclass form"),
        ("checkpoint.monitor=val/los", "closest: 'val/loss'"),
        ("module=distil", "module.teacher"),
        ("module._target_=own_parts.OwnOptimiser optim.lr=0.5", "makes its own optimiser"),
        ("module._target_=sam.SAM trainer.gradient_clip_val=1", "optimises manually"),
        ("++callbacks.x._target_=pytorch_lightning.callbacks.BatchSizeFinder", "Set data.batch_size"),
    ],
)
def test_a_faulty_part_gets_one_line(words, message, quick):
    printed = quick(*SHORT, *words.split(), status=1)
    assert message in printed
    assert "Traceback" not in printed


def test_a_fault_in_own_code_shows_its_traceback(tmp_path, cli):
    assert '{}["a slip of mine"]' in cli(*SHORT, "module._target_=own_parts.Faulty", status=1)


@pytest.mark.parametrize(("words", "env", "status"), [(["debug=pdb"], {}, 1), ([], {"BREAK": "1"}, 0)])
def test_the_debugger_opens_in_own_code(words, env, status):
    done = subprocess.run(
        command(*PLAIN, *words, "trainer.max_steps=1", "module._target_=own_parts.Faulty"),
        input="p local.upper()\nc\n", text=True, capture_output=True, env=os.environ | env, timeout=120,
    )  # fmt: skip
    assert "IN MY LOSS" in done.stdout, done.stdout + done.stderr
    assert done.returncode == status


def test_the_debug_presets(quick):
    quick(*PLAIN, "debug=overfit", "aug=usual", "hydra.run.dir=r")
    assert column("train/loss")[-1] < 0.05
    quick(*PLAIN, "debug=fast", "hydra.run.dir=f")
    assert result_of(Path("f"))["steps"] == 3
    assert "aten::" in quick(*PLAIN, "debug=profile", "hydra.run.dir=p")
    assert Path("p/profile.json").stat().st_size > 1000


def test_a_notebook_trains_a_teacher_and_then_a_student_of_another_size(photos):
    words = "data=folder", f"data.root={photos}", "model=small_cnn", "data.batch_size=4", "trainer.max_epochs=6"
    teacher = cropmill.train(*PLAIN[1:], *words, "data.image_size=24", "data.normalize=half")
    distil = "module=distil", f"module.teacher={teacher.path}", "module.weight=1"
    student = cropmill.train(*PLAIN[1:], *words, "data.image_size=16", *distil)
    assert student.result["test"]["top1"] == 1  # with no label of its own
    model, files = cropmill.load_model(student.path), sorted(photos.glob("test/*/*"))
    assert [model.classes[n] for n in model(model.preprocess(files)).argmax(1)] == [own.parent.name for own in files]


def test_an_own_trainer_resumes_in_the_middle_of_an_epoch(tmp_path):
    class Noting(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, number):
            seen.append(batch.indices.tolist())
            if trainer.global_step in (7, 20):
                trainer.save_checkpoint(tmp_path / f"{trainer.global_step}.ckpt")

    def fit(start=None):
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
        options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
        Trainer(max_epochs=2, callbacks=Noting(), **options).fit(cropmill.Classifier(network), load(), ckpt_path=start)

    seen = []
    fit()
    whole = seen.copy()
    for step in 7, 20:
        seen.clear()
        fit(tmp_path / f"{step}.ckpt")
        assert seen == whole[step:]


def test_ctrl_c_saves_the_step_at_hand(tmp_path):
    words = *PLAIN, "++callbacks.counting._target_=own_parts.Counting", "hydra.run.dir=r"
    assert "To go on" in run(*words, cwd=tmp_path, env={"STOP_AT": "7:SIGINT"}, status=128 + signal.SIGINT)
    assert torch.load("r/checkpoints/last.ckpt", weights_only=True)["state"]["step"] == 7


def test_a_checkpoint_is_saved_by_the_clock(tmp_path):
    words = (
        *PLAIN,
        "++callbacks.counting._target_=own_parts.Counting",
        "checkpoint.every_minutes=1e-6",
        "hydra.run.dir=r",
    )
    subprocess.run(command(*words), env=os.environ | {"STOP_AT": "7:SIGKILL"}, capture_output=True)
    assert torch.load("r/checkpoints/last.ckpt", weights_only=True)["state"]["step"] == 6
