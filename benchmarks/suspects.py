"""Finding flipped labels: suspects.csv against cleanlab, which is given the same features."""

import csv
import shutil
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.inputs import Inputs
from benchmarks.timing import run_python
from cropmill.console import percent, say, table

SHARE = 0.05


def flipped_copy(source: Path, root: Path, seed: int) -> set[str]:
    """Gives the names of the photos that are now in another class's folder."""
    rng, files = np.random.default_rng(seed), sorted(source.glob("*/*"))
    classes = sorted({file.parent.name for file in files})
    flipped = {files[number].name for number in rng.choice(len(files), round(SHARE * len(files)), replace=False)}
    for file in files:
        others = [name for name in classes if name != file.parent.name]
        folder = root / (rng.choice(others) if file.name in flipped else file.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.name)
    return flipped


def run(inputs: Inputs) -> None:
    from cleanlab.rank import get_label_quality_scores

    if not inputs.clothing:
        return
    features, found = {}, {}
    for seed in range(inputs.seeds):
        root, out = inputs.scratch / f"flipped{seed}", inputs.scratch / f"suspects{seed}"
        flipped = flipped_copy(inputs.clothing / "train", root, seed)
        words = "experiment=probe", f"data.root={root}", "logger=csv", "trainer.accelerator=cpu", "trainer.precision=32"
        run_python(["-m", "cropmill", "train", *words, f"hydra.run.dir={out}"])
        if not features:  # the labels don't change them
            outputs = f"output={out}/all.csv", f"embeddings={out}/all.npy"
            run_python(["-m", "cropmill", "predict", f"ckpt={out}", f"input={root}", *outputs])
            features = dict(zip(_names(out / "all.csv"), np.load(out / "all.npy"), strict=True))
        files = sorted(root.glob("*/*"))
        labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
        tuned = LogisticRegressionCV(Cs=np.logspace(-3, 0, 7), cv=3, scoring="neg_log_loss", max_iter=300)
        inputs_of_files = np.stack([features[file.name] for file in files])
        chances = cross_val_predict(
            make_pipeline(StandardScaler(), tuned), inputs_of_files, labels, method="predict_proba"
        )
        rankings = {"cropmill": _names(out / "suspects.csv")}
        for method in "self_confidence", "normalized_margin":
            order = get_label_quality_scores(labels, chances, method=method).argsort()
            rankings[f"cleanlab, {method}"] = [files[number].name for number in order]
        for name, ranking in rankings.items():
            found.setdefault(name, []).append(len(flipped.intersection(ranking[: len(flipped)])) / len(flipped))
    say(
        f"\nWith {SHARE:.0%} of clothing's labels flipped, the flips among the top {SHARE:.0%} of suspects (target 80%)"
    )
    table(
        ["", "each seed", "mean"],
        [(name, " ".join(map(percent, own)), percent(np.mean(own))) for name, own in found.items()],
    )


def _names(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as file:
        return [Path(row["path"]).name for row in csv.DictReader(file)]
