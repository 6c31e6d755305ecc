"""int8 exports, predict from an ONNX file, and examples/serve.py."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import REPOSITORY, TINY, picture, result_of, rows_of
from PIL import Image
from safetensors import safe_open

import cropmill
from cropmill.augment.normalisation import NAMED
from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.plan import Target
from cropmill.augment.preprocessing import Preprocessing
from cropmill.cli import main
from cropmill.commands.export import metadata_of
from cropmill.jobs import int8
from cropmill.models.build import Architecture
from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.trained import preprocess

SERVE = REPOSITORY / "examples/serve.py"
USUAL = ["Resize", "CenterCrop"]


def train(root, folder, *words):
    own = f"data.root={root}", "data.val_fraction=0.3", "test.enabled=false", f"hydra.run.dir={folder}"
    return cropmill.train("data=folder", *TINY, *own, *words).path


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    """Its dataset has since moved to `moved`. `model.onnx` is its float export."""
    home = tmp_path_factory.mktemp("onnx")
    folder = train(shutil.copytree(photos, home / "set"), home / "r", "trainer.max_epochs=5", "optim.lr=0.02")
    (home / "set").rename(home / "moved")
    with pytest.raises(SystemExit, match="0"):
        main(["export", f"ckpt={folder}", f"output={home / 'model.onnx'}"])
    return folder


@pytest.fixture
def traced_once(trained, monkeypatch):
    """Tracing takes seconds, and would give the same file again."""
    from cropmill.runs.onnx_model import OnnxNetwork

    monkeypatch.setattr("cropmill.commands.export._traced", lambda *_: None)
    monkeypatch.setattr(
        "cropmill.commands.export._to_onnx",
        lambda _, path, metadata: OnnxNetwork(shutil.copy(trained.with_name("model.onnx"), path)),
    )


def predicted(cli, ckpt, *words):
    cli("predict", f"ckpt={ckpt}", "overwrite=true", *words)
    return rows_of(Path("predictions.csv"))


def assert_alike(ours, theirs, tolerance):
    assert [(list(row), row["path"], row["label"]) for row in ours] == [
        (list(row), row["path"], row["label"]) for row in theirs
    ]
    chances = [[float(row["probability"]) for row in rows] for rows in (ours, theirs)]
    assert chances[0] == pytest.approx(chances[1], abs=tolerance)


def test_int8_is_made_from_the_runs_own_training_images(trained, traced_once, cli, monkeypatch):
    root, seen, quantise = shutil.copytree(trained.with_name("moved"), Path("set")), [], int8.quantise
    monkeypatch.setattr(int8, "quantise", lambda *given: seen.append(given[2]) or quantise(*given))
    words = "export", f"ckpt={trained}", "int8=true"
    assert "add data.root=" in cli(*words, status=1)
    printed = cli(*words, "data.root=set")
    assert f"top-1 {result_of(trained)['val']['top1']:.2%} in float32" in printed
    assert "QuantizeLinear" in {node.op_type for node in onnx.load("model.onnx").graph.node}
    assert_alike(predicted(cli, "model.onnx", "input=set/test"), predicted(cli, trained, "input=set/test"), 0.03)

    held_out = {Path(row["path"]).parts[-2:] for row in rows_of(trained / "predictions.csv")}
    own = [path for path in root.glob("train/*/*") if path.parts[-2:] not in held_out]
    assert len(seen[0]) == len(own) == 21
    gaps = torch.cdist(cropmill.load_model(trained).preprocess(own).flatten(1), seen[0].flatten(1), p=np.inf)
    assert gaps.amin(1).max() == 0

    # New images, and the loss of a held-out one, change nothing in the file.
    picture(60, 70, 5).save(root / "train/red/new.jpg")
    picture(60, 70, 6).save(root.joinpath("train", *held_out.pop()))
    assert "now has 8 of them" in cli(*words, "data.root=set", "output=again.onnx")
    assert Path("again.onnx").read_bytes() == Path("model.onnx").read_bytes()
    assert "none of the images that this run trained on" in cli(*words, "data.root=set/test", "output=x.onnx", status=1)
    assert "one of this command's inputs" in cli(
        *words, "data.root=set", "format=onnx", f"output={own[0]}", "overwrite=true", status=1
    )


def test_int8_that_loses_accuracy_isnt_kept(trained, traced_once, cli, monkeypatch):
    quantise = int8.quantise
    monkeypatch.setattr(int8, "quantise", lambda source, output, images: quantise(source, output, images / 1000))
    Path("model.onnx").write_text("mine")
    words = f"ckpt={trained}", "int8=true", f"data.root={trained.with_name('moved')}", "overwrite=true"
    assert re.search(r"loses \d+\.\d+ points .* wasn't kept", cli("export", *words, status=1))
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"model.onnx": "mine"}


def test_int8_with_several_labels_an_image_is_judged_by_map(photos, cli):
    root = shutil.copytree(photos / "train", Path("set"))
    rows = (
        f"{path.relative_to(root)},{path.parent.name}{' warm' * (path.parent.name != 'blue')}\n"
        for path in sorted(root.glob("*/*"))
    )
    (root / "train.csv").write_text("path,label\n" + "".join(rows))
    folder = train(root, "r", "data=csv", "data.multi_label=true", "trainer.max_epochs=4", "optim.lr=0.02")
    assert f"mAP {result_of(folder)['val']['map']:.2%} in float32" in cli("export", "ckpt=r", "int8=true")
    ours, theirs = (predicted(cli, ckpt, "input=set/red") for ckpt in ("model.onnx", "r"))
    assert list(ours[0]) == list(theirs[0])
    assert float(ours[0]["probability_warm"]) == pytest.approx(float(theirs[0]["probability_warm"]), abs=0.03)


def test_int8_says_what_it_lacks(trained, photos, cli):
    train(photos, "r", "data.val_fraction=0", "trainer.max_steps=1")
    for words, message in (
        (["ckpt=r"], "data.val_fraction above 0"),
        (["ckpt=r", "output=model.pt2"], "Set format=onnx"),
        ([f"ckpt={REPOSITORY}/tests/format_1/model.safetensors"], "doesn't name its dataset"),
    ):
        assert message in cli("export", "int8=true", *words, status=1)
    assert not list(Path().glob("*model*"))


def test_predict_from_an_export_is_as_from_the_checkpoint(trained, photos, cli):
    shutil.copytree(photos / "test", "in")
    Path("in/green/empty.png").touch()
    model, results = trained.with_name("model.onnx"), []
    for words in ["data.batch_size=2"], ["test.tta=translate", "data.crop_mode=squash", "data.image_size=16", "top=2"]:
        results.append(predicted(cli, model, "input=in", *words))
        assert_alike(results[-1], predicted(cli, trained, "input=in", *words), 1e-5)
    assert len(results[0]) == 9
    assert results[0][0]["probability"] != results[1][0]["probability"]


def test_predict_takes_the_first_releases_export(cli):
    """That gave every format the same metadata."""
    old = REPOSITORY / "tests/format_1"
    cli("export", f"ckpt={old / 'run'}")
    model = onnx.load("model.onnx")
    onnx.helper.set_model_props(model, safe_open(old / "model.safetensors", "pt").metadata())
    onnx.save(model, "old.onnx")
    assert_alike(*(predicted(cli, ckpt, f"input={old / 'photos'}") for ckpt in ("old.onnx", old / "run")), 1e-5)


def test_what_an_onnx_file_cant_do_is_refused(trained, photos, cli):
    data = Path(shutil.copy(trained.with_name("model.onnx"), ".")).read_bytes()
    Path("cut.onnx").write_bytes(data[: len(data) // 2])
    model = onnx.load("model.onnx")
    spec = json.loads(next(entry.value for entry in model.metadata_props if entry.key == "cropmill"))
    theirs = spec | {"preprocessing": spec["preprocessing"] | {"ops": ["os.makedirs"]}}
    for name, own in {"foreign": None, "edited": spec | {"classes": ["a"]}, "theirs": theirs}.items():
        onnx.helper.set_model_props(model, {"cropmill": json.dumps(own)} if own else {})
        onnx.save(model, f"{name}.onnx")
    for words, message in (
        ("ckpt=cut.onnx", "is damaged"),
        ("ckpt=gone.onnx", "there is no gone.onnx"),
        ("ckpt=foreign.onnx", "wasn't written by `cropmill export`"),
        ("ckpt=edited.onnx", "doesn't fit its metadata"),
        ("ckpt=theirs.onnx", "trust=os"),
        ("ckpt=model.onnx data.image_size=20", "takes only 16×16"),
        ("ckpt=model.onnx test.precision=bf16", "test.precision would have no effect"),
        ("ckpt=model.onnx trainer.accelerator=cuda", "on the CPU"),
        ("ckpt=model.onnx embeddings=e.npy", "only logits"),
        ("ckpt=model.onnx data.compile=true", "doesn't read it"),
    ):
        assert message in cli("predict", f"input={photos}", *words.split(), status=1)
    assert not Path("predictions.csv").exists()
    assert "only `cropmill predict`" in cli("export", "ckpt=model.onnx", "format=pt2", status=1)
    with pytest.raises(cropmill.UserError, match="only `cropmill predict`"):
        cropmill.load_model("model.onnx")


def linear_export(ops=USUAL, pixels=None, thresholds=None, **target):
    """A random linear model, whose label depends on every pixel, with the metadata that an export gets."""
    target = Target(**{"size": (20, 28), "normalisation": NAMED["imagenet"], "crop_fraction": 0.875} | target)
    preprocessing = Preprocessing(ops, target, pixels or PixelPolicy())
    architecture = Architecture("none", 8, preprocessing.channels, target.size)
    spec = ModelSpec(list("abcdefgh"), architecture, preprocessing, {}, thresholds=thresholds)
    shape = [preprocessing.channels, *target.size]
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> linear (float[n,{str(shape)[1:]} images) => (float[n,8] logits)'
        "{ flat = Flatten(images) logits = MatMul(flat, weights) }"
    )
    weights = np.random.default_rng(1).normal(0, 0.1, (np.prod(shape), 8)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.helper.set_model_props(model, metadata_of(spec, "onnx"))
    onnx.save(model, "model.onnx")
    return preprocessing


@pytest.fixture
def serve(cli, monkeypatch):
    def call(*paths):
        monkeypatch.setattr("sys.argv", ["serve.py", "model.onnx", *map(str, paths)])
        return runpy.run_path(str(SERVE))

    return call


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ops": [{"Resize": {"squash": True}}], "interpolation": "bicubic", "normalisation": NAMED["caffe"]},
        {"crop_mode": "squash", "pixels": PixelPolicy(exif=False)},
        {"ops": [], "normalisation": NAMED["half"].for_channels(1)},
        {"ops": [{"Resize": {"size": 33}}, "CenterCrop"], "thresholds": [0.0, 1.0, *[0.3, 0.8] * 3]},
    ],
)
def test_the_example_serves_predicts_labels(options, serve, cli, capfd):
    preprocessing = linear_export(**options)
    Path("in").mkdir()
    for number, size in enumerate([(37, 90), (75, 41), (50, 50), (11, 14), (64, 47), (53, 71), (40, 66), (83, 60)]):
        exif, image = Image.Exif(), picture(*size, number)
        exif[0x0112] = number + 1
        image.convert("L" if number == 2 else "RGB").save(f"in/{number}.{'png' if number % 3 else 'jpg'}", exif=exif)
    for row in predicted(cli, "model.onnx", "input=in"):
        pixels = serve(row["path"])["pixels"].transpose(2, 0, 1)
        labels = re.findall("[a-h]", row.get("label") or row["labels"])
        assert capfd.readouterr().out.split() == [row["path"], *labels]
        levels = (
            pixels - preprocess(preprocessing, [row["path"]])[0].numpy()
        ).T / preprocessing.target.normalisation.scale
        assert np.abs(levels).max() < 2.5


def test_the_example_stops_at_what_it_cant_do(serve):
    picture(30, 40).save("plain.png")
    for options in (
        {"crop_mode": "border"},
        {"ops": [*USUAL, "Grayscale"]},
        {"ops": [{"Pad": {"padding": 2}}, *USUAL]},
        {"ops": [{"Resize": {"size": 16}}, "CenterCrop"]},
    ):
        linear_export(**options)
        with pytest.raises(SystemExit, match="cropmill predict"):
            serve("plain.png")
    linear_export()
    Image.new("RGBA", (30, 30)).save("clear.png")
    Image.new("I;16", (30, 30), 999).save("deep.png")
    for name in "clear.png", "deep.png":
        with pytest.raises(SystemExit, match="16-bit or transparent"):
            serve(name)
    lines = SERVE.read_text().splitlines()
    assert len(lines) < 20
    imported = {line.split()[1] for line in lines if line.startswith(("import ", "from "))}
    assert imported == {"json", "sys", "numpy", "onnxruntime", "PIL"}
