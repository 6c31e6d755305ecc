"""`cropmill report` and `load_runs`, on run folders that are made up."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from helpers import rows_of
from scipy import stats

import cropmill
from cropmill.config.compose import compose
from cropmill.runs.folder import RunFolder

SCORES = {"none": [0.80, 0.82, 0.81], "cutout": [0.90, 0.921, 0.909], "pad_crop": [0.82, 0.80, 0.815]}
ODD = r"[a_b & 100% #1 $x^2 ~ {\\input} <b>|é ß 猫 😀 --=cmd"


@pytest.fixture(scope="module")
def base():
    return compose("train", [])


def add_run(root, base, words, val, test=0.5, seed=0, **data):
    folder, chosen = RunFolder(root / str(len(list(root.glob("*"))))), dict(word.split("=", 1) for word in words)
    config = base | {"seed": seed, "overrides": [*words, f"seed={seed}"], "choices": base["choices"] | chosen}
    folder.write_config(config | {"aug": base["aug"] | {"train": words}, "data": base["data"] | data})
    scores = {name: {"top1": top1, "loss": 1 - top1, "count": 1000} for name, top1 in (("val", val), ("test", test))}
    folder.set_status("finished", **scores, figures={"train/gap": 2 * val})
    folder.write("run.json", {"data_fingerprint": "abc"})
    folder.metrics.write_text(f"epoch,seconds,val/top1\n1,1,{val / 2}\n2,2,{val}\n")


@pytest.fixture
def study(tmp_path, base):
    for name, scores in SCORES.items():
        for seed, val in enumerate(scores):
            add_run(tmp_path / "s", base, [f"aug={name}"], val, 1.7 - val, seed)


@pytest.mark.parametrize("baseline", ["aug=none", "none", "s/1"])
def test_each_setting_against_a_baseline(baseline, study, cli, tmp_path):
    printed = " ".join(cli("report", "runs=s", f"baseline={baseline}", "output=t.csv").split())
    rows = {row["aug"]: row for row in rows_of(tmp_path / "t.csv")}
    assert [(name, row["n"], row["verdict"]) for name, row in rows.items()] == [
        ("cutout", "3", "higher"), ("pad_crop", "3", "can't tell"), ("none", "3", "baseline"),
    ]  # fmt: skip
    test = stats.ttest_rel(SCORES["pad_crop"], SCORES["none"])
    assert float(rows["pad_crop"]["p"]) == pytest.approx(min(2 * test.pvalue, 1))
    assert float(rows["pad_crop"]["difference_low"]) == pytest.approx(test.confidence_interval(0.975).low)
    assert "The evidence can't tell aug=pad_crop from aug=none." in printed


@pytest.mark.parametrize(("metric", "verdict"), [("test/top1", "lower"), ("train/gap", "higher"), ("loss", "lower")])
def test_any_metric_is_compared_but_only_validation_ranks(metric, verdict, study, cli, tmp_path):
    cli("report", "runs=s", "baseline=none", f"metric={metric}", "output=t.csv")
    first = rows_of(tmp_path / "t.csv")[0]
    assert (first["aug"], first["verdict"]) == ("cutout", verdict)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("baseline=aug=mixup", "fits no settings. Give one of 'aug=cutout'"),
        ("baseline=optim=sgd", "fits 3 settings"),
        ("metric=val/tpo1", "closest: 'val/top1'"),
        ("output=t.pdf", "should end in .html"),
    ],
)
def test_what_is_refused(words, message, study, cli):
    assert message in cli("report", "runs=s", words, status=1)


def test_a_seed_that_ran_twice_is_no_more_evidence(study, base, cli, tmp_path):
    add_run(tmp_path / "s", base, ["aug=none"], 0.80, seed=0)
    cli("report", "runs=s", "output=t.csv")
    assert {row["n"] for row in rows_of(tmp_path / "t.csv")} == {"3"}


def test_odd_names_stay_text_in_every_output(study, base, cli, tmp_path):
    for seed in range(2):
        add_run(tmp_path / "s", base, [f"aug={ODD}"], 0.95 + seed / 100, seed=seed)
    for kind in "html", "md", "tex", "svg":
        cli("report", "runs=s", "baseline=none", f"output=t.{kind}")
    assert "<b>" not in (tmp_path / "t.html").read_text()
    lines = [line for line in (tmp_path / "t.md").read_text().splitlines() if line.startswith("|")]
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in lines}) == 1
    drawing = ElementTree.parse(tmp_path / "t.svg").getroot()
    assert any(ODD in text for text in drawing.itertext())
    assert len(drawing.findall(".//{*}polygon")) == 8  # a band for each setting, by epoch and by seconds
    assert (tmp_path / "t.tex").read_text().isascii()
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX isn't installed")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )


def test_load_runs(study, tmp_path):
    rows = cropmill.load_runs(tmp_path / "s")
    assert [(row["aug"], row["seed"], row["val/top1"]) for row in rows] == [
        (name, seed, val) for name, scores in SCORES.items() for seed, val in enumerate(scores)
    ]
    assert (rows[0]["status"], rows[0]["data.batch_size"]) == ("finished", 64)


def test_with_one_seed_runs_are_compared_image_by_image(quick, tmp_path):
    printed = quick("train", "-m", "logger=csv", "trainer.max_steps=12", "model.width=4,8", "hydra.sweep.dir=s")
    assert "leaves out the seed's noise" in " ".join(printed.split())
    first, second = (
        [
            row["label"] == row["true_label"]
            for row in rows_of(tmp_path / f"s/{n}/predictions.csv")
            if row["split"] == "val"
        ]
        for n in range(2)
    )
    won, lost = (sum(a > b for a, b in zip(*pair, strict=True)) for pair in ((first, second), (second, first)))
    best, other = rows_of(tmp_path / "s/summary.csv")
    assert float(other["p"]) == pytest.approx(stats.binomtest(won, won + lost).pvalue)
    assert float(best["val_top1"]) == max(sum(first), sum(second)) / 144
    assert 0 < float(best["train_top1"]) < 1
