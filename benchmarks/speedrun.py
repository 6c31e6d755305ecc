"""`experiment=cifar10_94` against its source, airbench, in plain PyTorch. It needs a GPU.

A first run is what a user waits for, with empty compiler caches. A later run in the same process is what is published.
"""

import os
from statistics import mean

from benchmarks.epoch import job_result
from benchmarks.inputs import Inputs
from benchmarks.timing import Outcome, judge, own_outcome, peer_outcomes, show_outcomes
from cropmill.console import percent, say

LATER_RUNS = 3


def run(inputs: Inputs) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(inputs.scratch / "inductor")
    words = ["experiment=cifar10_94", f"data.root='{inputs.cifar}'", "test.tta=translate"]
    ours = own_outcome([*words, "logger=csv"], inputs.scratch)
    for mode in (mode for mode in ("eager", "max-autotune") if inputs.only in mode):
        first, *later = peer_outcomes("airbench.py", inputs.cifar, 1 + LATER_RUNS, mode)
        show_outcomes(f"airbench's recipe, first runs, against {mode}", {"cropmill": ours, "airbench": first})
        judge("whole command", first.whole / ours.whole, 2)
        theirs = Outcome(*map(mean, zip(*later, strict=True)))
        compiled = [*words, f"model.compile={mode != 'eager'}"]
        _, *results = (job_result([*compiled, f"seed={seed}"]) for seed in range(1 + LATER_RUNS))
        top1, seconds = mean(own["test"]["top1"] for own in results), mean(own["train_seconds"] for own in results)
        say(
            f"  The mean of {LATER_RUNS} later runs. cropmill's clock has its checkpoints, and airbench's has its test:"
        )
        say(f"  cropmill {percent(top1)} in {seconds:.2f} s, airbench {percent(theirs.top1)} in {theirs.seconds:.2f} s")
        judge("later runs", theirs.seconds / seconds, 2)
