"""A W&B workspace for cropmill's runs. Needs the `dashboard` extra: python dashboard.py <entity> [project]."""

import sys

import wandb_workspaces.reports.v2 as panels
from wandb_workspaces import workspaces


def dashboard(entity: str, project: str = "cropmill") -> workspaces.Workspace:
    def line(title: str, across: str, *metrics: str) -> panels.LinePlot:
        return panels.LinePlot(title=title, x=across, y=list(metrics))

    sections = {
        "Accuracy": [
            line("Validation top-1", "epoch", "val/top1", "val_ema/top1"),
            line("Validation top-1, by time", "seconds", "val/top1", "val_ema/top1"),
            line("Mean per-class accuracy", "epoch", "val/mean_per_class"),
            panels.BarPlot(title="Test top-1", metrics=["test/top1"]),
        ],
        "Optimisation": [
            line("Training loss", "step", "train/loss"),
            line("Validation loss", "epoch", "val/loss"),
            line("Learning rate", "step", "lr"),
        ],
        "Speed": [
            line("Images a second", "step", "images_per_second"),
            line("Share of time spent waiting for data", "step", "data_wait"),
        ],
        "Classes": [panels.WeavePanelSummaryTable(table_name="test/per_class")],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="cropmill",
        sections=[workspaces.Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
    )


if __name__ == "__main__":
    print(dashboard(*sys.argv[1:]).save().url)
