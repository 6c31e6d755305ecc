"""Every preset at both sizes against torchvision, with and without a compiler."""

from importlib.resources import files

from benchmarks.inputs import Inputs
from benchmarks.reference import torchvision_loader
from benchmarks.timing import passes, race
from cropmill.console import say, table


def run(inputs: Inputs) -> None:
    names = sorted(file.name.removesuffix(".yaml") for file in (files("cropmill.conf") / "aug").iterdir())
    rows = []
    for name in (name for name in names if inputs.only in name):
        row = [name]
        for load, stride, times in (inputs.load_cifar, 12, 3), (inputs.load_photos, 5, 1):
            compiled, eager = (
                load(f"aug={name}", f"data.stride={stride}", f"data.compile={on}") for on in ("true", "false")
            )
            contenders = {
                "peer": passes(torchvision_loader(eager)),
                "compiled": passes(compiled.train_dataloader(), times=times),
                "eager": passes(eager.train_dataloader(), times=times),
            }
            rates = race(contenders, rounds=1)
            row += [f"{rates['peer']:,.0f}", *(f"{rates[own] / rates['peer']:.1f}x" for own in ("compiled", "eager"))]
        rows.append(row)
    say("\nEvery preset: torchvision's images/s, and cropmill's speed over that")
    table(["preset", "32 px", "compiled", "no compiler", "224 px", "compiled", "no compiler"], rows)
