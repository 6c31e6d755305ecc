"""Nothing is lost."""

import resource
import shutil
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import torch
from helpers import TINY, result_of, rows_of, run, serving, weights_of

import cropmill

DATA = "data=csv", "data.root=set", "model.pretrained=false"


@pytest.fixture
def trained(quick, photos):
    shutil.copytree(photos / "train", "set")
    rows = "".join(f"{path.relative_to('set')},{path.parent.name}\n" for path in Path("set").glob("*/*"))
    Path("set/train.csv").write_text(f"path,label\n{rows}")
    quick("train", *DATA, *TINY, "trainer.max_epochs=2", "hydra.run.dir=r")


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "inputs"),
    [
        ("predict ckpt=r input=set output=mine.csv", ["set/train.csv", "r/metrics.csv"]),
        (
            "predict ckpt=r input=set output=a.csv embeddings=mine.npy",
            ["r/checkpoints/last.ckpt", "set/red/00.jpg", "a.csv"],
        ),
        ("report runs=r output=mine.html", ["r/checkpoints/best.ckpt", "r/report.html"]),
        (f"inspect {' '.join(DATA)} output=mine.html", ["set/train.csv", "set/red/00.jpg"]),
        (f"preview {' '.join(DATA)} output=mine.jpg", ["set/red/00.jpg"]),
        ("export ckpt=r format=safetensors output=mine.safetensors", ["r/config.yaml"]),
    ],
)
def test_a_file_is_replaced_only_on_request_and_an_input_never(words, inputs, trained, quick):
    *words, last = words.split()
    key, mine = last.split("=")
    Path(mine).write_text("mine")
    before = snapshot()
    assert "add overwrite=true" in quick(*words, last, status=1)
    for name in inputs:
        quick(*words, f"{key}={name}", "overwrite=true", status=1)
    assert snapshot() == before
    quick(*words, last, "overwrite=true")
    assert Path(mine).read_bytes() != b"mine"


def test_sweeps_packs_and_run_folders_replace_nothing(trained, quick):
    words = "export", "-m", "ckpt=r,r/checkpoints/last.ckpt", "format=safetensors"
    assert "would be written twice" in quick(*words, "overwrite=true", status=1)
    quick(*words, "output='m${hydra:job.num}.safetensors'")
    assert len(list(Path().glob("m[01].safetensors"))) == 2

    quick("predict", "ckpt=r", "input=set", "output=mine/predictions.csv")
    quick("predict", "ckpt=r", "input=set", "output=pred,v2.csv")
    assert Path("pred,v2.csv").exists()
    quick("pack", *DATA, "output=p")
    Path("s/0").parent.mkdir()
    shutil.copytree("r", "s/0")
    Path("s/multirun.yaml").write_text("mine")
    before = snapshot()
    assert "already holds a predictions.csv" in quick("evaluate", "ckpt=r", "hydra.run.dir=mine", status=1)
    assert "already holds a run" in quick(
        "train", "-m", "seed=1,0", "hydra.sweep.dir=s", "hydra.sweep.subdir=${seed}", status=1
    )
    assert "add overwrite=true" in quick("pack", *DATA, "output=p", status=1)
    assert "one of this command's inputs" in quick(
        "pack", "data=pack", "data.root=p", "output=p", "overwrite=true", status=1
    )
    assert "isn't a pack" in quick("pack", *DATA, "output=mine", "overwrite=true", status=1)
    assert "isn't a writable folder" in quick("report", "runs=r", "output=pred,v2.csv/a.html", status=1)
    assert snapshot() == before
    quick("pack", *DATA, "output=p", "max_side=20", "overwrite=true")
    assert snapshot()[Path("p/pack.json")] != before[Path("p/pack.json")]


def test_a_large_onnx_model_names_the_file_with_its_weights(trained, quick, monkeypatch):
    import onnxruntime

    monkeypatch.setattr("cropmill.commands.export.ONNX_FILE_BYTES", 0)
    assert "model.onnx.data" in quick("export", "ckpt=r", "output=out/model.onnx")
    assert {path.name for path in Path("out").iterdir()} == {"model.onnx", "model.onnx.data"}
    images = torch.randn(2, 3, 16, 16)
    (logits,) = onnxruntime.InferenceSession(shutil.move("out", "moved") + "/model.onnx").run(
        None, {"images": images.numpy()}
    )
    torch.testing.assert_close(torch.from_numpy(logits), cropmill.load_model("r")(images), atol=1e-4, rtol=1e-4)


def test_a_full_disk_during_an_export_is_one_line(trained, tmp_path):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))  # noqa: E731
    for kind in "pt2", "safetensors":
        (line,) = run("export", "ckpt=r", f"format={kind}", cwd=tmp_path, status=1, preexec_fn=limit).splitlines()
        assert line.startswith(f"error: cannot write model.{kind}")
    assert not list(tmp_path.glob("*model*"))


def test_a_mirrors_password_is_used_and_never_shown_or_stored(quick, tmp_path):
    sent = []

    class Refuses(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(self.headers["Authorization"])
            self.send_error(403)

    with serving(Refuses) as url:
        mirror = "data.mirror=" + url.replace("//", "//me:hunter2@")
        printed = run("train", "-m", "data=usps", "data.root=d", mirror, "hydra.sweep.dir=s", cwd=tmp_path, status=1)
    printed += quick("train", mirror, "trainer.max_steps=1", "hydra.run.dir=r")
    assert sent == ["Basic bWU6aHVudGVyMg=="]
    assert "answered 403" in printed
    assert [path for path, data in snapshot().items() if b"hunter2" in data] == []
    assert "hunter2" not in printed


def test_extending_a_run_keeps_what_it_finished_with(trained, quick, photos, monkeypatch):
    quick("train", "data=folder", f"data.root={photos}", *TINY, "trainer.max_epochs=1", "hydra.run.dir=t")
    first, weights = result_of(Path("t")), weights_of(Path("t"), "best")
    with monkeypatch.context() as patch:
        patch.setattr("pytorch_lightning.Trainer.fit", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        quick("train", "resume=t", "trainer.max_epochs=3", status=130)
    assert result_of(Path("t"))["test"] == first["test"]
    assert "%" not in quick("report", "runs=t")  # they aren't the scores of three epochs
    quick("train", "resume=t")
    assert [own["test"] for own in result_of(Path("t"))["earlier"]] == [first["test"]]
    assert [row["step"] for row in rows_of(Path("t/metrics.csv")) if row["test/top1"]] == ["6", "18"]
    torch.testing.assert_close(torch.load("t/earlier/step-6/best.ckpt")["state_dict"], weights)


@pytest.mark.parametrize("fault", ["missing", "cut short", "one bit"])
def test_a_run_goes_on_from_its_newest_whole_checkpoint(fault, trained, quick):
    def spoil(path):
        data = bytearray(path.read_bytes())
        at = data.index(weights["network.head.weight"].numpy().tobytes()[:16]) if fault == "one bit" else 0
        data[at] ^= 1
        path.unlink() if fault == "missing" else path.write_bytes(data[:-99] if fault == "cut short" else data)

    weights, rows = weights_of(Path("r")), rows_of(Path("r/metrics.csv"))
    step = result_of(Path("r"))["val"]["step"]
    spoil(Path("r/checkpoints/last.ckpt"))
    printed = quick("train", "resume=r", "trainer.max_epochs=3")
    assert "goes on from best.ckpt" in printed
    assert f"Resuming at step {step}." in printed
    kept = [row for row in rows if int(row["step"]) <= step]
    assert rows_of(Path("r/metrics.csv"))[: len(kept)] == kept
    assert rows_of(Path("r/earlier/step-12/metrics.csv")) == rows
    shutil.rmtree("r/checkpoints")
    before = snapshot()
    assert "no whole checkpoint" in quick("train", "resume=r", "trainer.max_epochs=4", status=1)
    assert snapshot() == before
