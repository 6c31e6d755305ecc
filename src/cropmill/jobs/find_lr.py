"""The work of `cropmill find-lr`: Smith's range test, run by Lightning's Tuner."""

from dataclasses import replace

from pytorch_lightning.tuner import Tuner

from cropmill.config.settings import Settings
from cropmill.console import say
from cropmill.errors import UserError
from cropmill.jobs.starting import start_afresh
from cropmill.launch.job import Job
from cropmill.reports import summary
from cropmill.reports.charts import Series, line_chart
from cropmill.reports.render import write_page
from cropmill.runs.state import State
from cropmill.training.assembly import build_module
from cropmill.training.callbacks import Freezing
from cropmill.training.hardware import Hardware
from cropmill.training.run import Run


def work(job: Job) -> None:
    settings, (low, high), steps = Settings.of(job.config), job.config["range"], job.config["steps"]
    if settings.optim.name == "muon" or settings.optim.layer_decay < 1:
        raise UserError(
            "the range test gives all weights one rate, unlike Muon and optim.layer_decay. Sweep with -m instead."
        )
    settings = replace(settings, scheduler={}, model=replace(settings.model, unfreeze=0))  # the test sets each rate
    settings = replace(
        settings, trainer=replace(settings.trainer, devices=1, num_nodes=1, max_epochs=None, max_steps=steps)
    )
    hardware = Hardware.choose(settings.trainer)
    data, spec, network = start_afresh(job, settings, hardware)
    summary.introduce(data, spec, network, hardware)
    run = Run(data, job.folder, spec, State())
    trainer = hardware.trainer(
        settings.trainer,
        default_root_dir=job.path,
        callbacks=[Freezing(run)],
        max_epochs=-1,
        limit_val_batches=0,
        accumulate_grad_batches=settings.trainer.accumulate_grad_batches,
        gradient_clip_val=settings.trainer.gradient_clip_val,
    )
    module = build_module(job, run, network)
    found = Tuner(trainer).lr_find(
        module, datamodule=data, min_lr=low, max_lr=high, num_training=steps, update_attr=False
    )
    suggestion = found.suggestion() if found else None
    if found is None or suggestion is None:
        raise UserError(
            "the loss diverged too soon to suggest a rate. Start lower, as in range=[1e-8,1], or raise steps."
        )
    points = list(zip(found.results["lr"], found.results["loss"], strict=True))
    marker = [(suggestion, extreme(found.results["loss"])) for extreme in (min, max)]
    chart = line_chart(
        "Smoothed loss", "learning rate", [Series("loss", points), Series("steepest fall", marker)], log_x=True
    )
    text = f"The loss falls fastest at optim.lr={suggestion:.2g}."
    write_page(job.folder.path / "report.html", "chart.html", title="Learning-rate range test", text=text, curve=chart)
    job.folder.set_status("finished", suggested_lr=suggestion, curve=points)
    say(f"\n{text} The plot: {job.folder.shown}/report.html")
