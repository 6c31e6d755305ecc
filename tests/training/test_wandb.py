"""W&B's online mode, against a server of our own on loopback."""

import gzip
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler

import pytest
import yaml
from helpers import REPOSITORY, result_of, run, serving
from wandb_files import history_of

from cropmill.launch.signals import Stopped
from cropmill.runs.folder import RunFolder

KEY = "a" * 40


def server(bodies, answers=True, stream_status=200):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            body = (gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body).decode(errors="replace")
            if self.path.endswith("file_stream") and stream_status != 200:
                return self.send_error(stream_status)
            bodies.append((self.path, body))
            if not answers:
                return time.sleep(120)
            project, lines = (
                {"id": "p", "name": "cropmill", "entity": {"id": "e", "name": "team"}},
                [line for chunk in chunks_in(bodies) for line in chunk["content"]],
            )
            name = (json.loads(body).get("variables") or {}).get("name")
            bucket = {"id": "b", "name": name, "displayName": "run", "project": project, "historyLineCount": len(lines)}
            data = {
                "viewer": {"id": "v", "entity": "team", "username": "team"},
                "upsertBucket": {"bucket": bucket, "inserted": True},
                "createRunFiles": {"runID": "b", "uploadHeaders": [], "files": []},
                "project": None,
                "createArtifact": {"artifact": {"id": "a", "state": "COMMITTED", "artifactSequence": {}}},
            }
            tails = {"historyTail": json.dumps(lines[-1:]), "eventsTail": "[]", "summaryMetrics": "{}", "config": "{}"}
            if lines:  # the run exists, and can be resumed
                counts = {"logLineCount": 0, "eventsLineCount": 0, "wandbConfig": '{"t": 1}'}
                data["model"] = project | {"bucket": bucket | tails | counts}
            reply = json.dumps({"data": data}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    return serving(Handler)


def chunks_in(bodies):
    streams = (json.loads(body).get("files", {}) for path, body in bodies if path.endswith("file_stream"))
    return [files["wandb-history.jsonl"] for files in streams if "wandb-history.jsonl" in files]


def validated_steps(bodies):
    """As the server would have them: a chunk replaces whatever is at its offset."""
    rows = {
        n: json.loads(line) for chunk in chunks_in(bodies) for n, line in enumerate(chunk["content"], chunk["offset"])
    }
    return [row["step"] for row in rows.values() if "val/top1" in row]


def follow_advice(printed, url, cwd):
    _, *words = shlex.split(re.search(r": (wandb sync .*)", printed)[1])
    env = os.environ | {"WANDB_BASE_URL": url, "WANDB_API_KEY": KEY}
    subprocess.run([sys.executable, "-m", "wandb", *words], cwd=cwd, env=env, check=True, timeout=60)


def test_a_resumed_offline_run_is_synced_whole_from_wherever_its_folder_goes(quick, tmp_path):
    quick("train", "trainer.max_steps=5", "logger.upload=[checkpoints]", "hydra.run.dir=r")
    printed, bodies = quick("train", "resume=r", "trainer.max_steps=9"), []
    assert len(list(tmp_path.glob("r/wandb/offline-run-*/files/best.ckpt"))) == 2
    assert list(tmp_path.glob("r/wandb/artifacts/staging/*"))
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "r").rename(tmp_path / "elsewhere/r")
    with server(bodies) as url:
        follow_advice(printed, url, tmp_path / "elsewhere")
    assert validated_steps(bodies) == [5, 9]
    assert all(
        any(name in body for _, body in bodies if "CreateRunFiles" in body) for name in ("best.ckpt", "per_class")
    )


@pytest.mark.parametrize("status", [503, 403])
def test_an_outage_after_the_start_is_told_of_with_a_command_that_mends_it(status, quick, tmp_path, monkeypatch):
    monkeypatch.setattr("cropmill.training.loggers.wandb.FINISH_TIMEOUT", 2)
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    with server([], stream_status=status) as url:
        monkeypatch.setenv("WANDB_BASE_URL", url)
        printed, bodies = quick("train", "trainer.max_steps=5", "hydra.run.dir=r"), []
    assert "Not everything has reached W&B" in printed
    assert "/runs/" not in printed
    with server(bodies) as url:
        follow_advice(printed, url, tmp_path)
    assert validated_steps(bodies) == [5]


def test_wandbs_own_variables_and_files_name_the_runs_and_a_resume_keeps_them(quick, tmp_path, monkeypatch):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text("[default]\nproject = from-init\nentity = team\n")
    with monkeypatch.context() as patch:
        for name, value in {"RUN_ID": "mine", "NAME": "first try", "TAGS": "a,b"}.items():
            patch.setenv(f"WANDB_{name}", value)
        quick("train", "-m", "seed=0,1", "trainer.max_steps=1", "logger.tags=[c]", "hydra.sweep.dir=s")
        patch.setenv("WANDB_PROJECT", "from-env")
        quick("train", "trainer.max_steps=1", "logger.run_name=named", "hydra.run.dir=r")
    first, second, alone = (history_of(tmp_path / name) for name in ("s/0", "s/1", "r"))
    assert (first.name, first.run.project, first.run.entity, list(first.run.tags)) == (
        "first try seed=0",
        "from-init",
        "team",
        ["c", "a", "b"],
    )
    assert first.run.run_id != second.run.run_id
    assert (alone.name, alone.run.run_id) == ("named", "mine")
    assert 0.1 < alone.rows[0]["system/memory_gb"] < 100
    shutil.rmtree(tmp_path / "r/wandb")
    quick("train", "resume=r", "trainer.max_steps=2")
    again = history_of(tmp_path / "r")
    assert (again.name, again.run.run_id, again.run.project) == ("named", "mine", "from-env")


@pytest.mark.parametrize(
    ("number", "is_pruned", "exit_code", "is_preempted"),
    [(signal.SIGINT, False, 255, False), (signal.SIGTERM, False, 255, True), (signal.SIGTERM, True, 0, False)],
)
def test_a_stopped_run_has_not_failed(number, is_pruned, exit_code, is_preempted, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "cropmill.training.callbacks.stopping.Agreeing.on_train_epoch_start", lambda own, *_: own.receive(number)
    )
    (tmp_path / "r").mkdir()
    if is_pruned:
        RunFolder(tmp_path / "r").pruning.touch()
    with pytest.raises(Stopped):
        quick("train", "hydra.run.dir=r")
    history = history_of(tmp_path / "r")
    assert (history.exit_code, history.is_preempted) == (exit_code, is_preempted)


def test_a_logged_in_user_is_online_and_a_resumed_run_is_the_same_run(tmp_path):
    bodies = []
    with server(bodies) as url:
        env = {"WANDB_BASE_URL": url, "WANDB_API_KEY": KEY}
        printed = run("train", "trainer.max_steps=5", "hydra.run.dir=r", cwd=tmp_path, env=env)
        run("train", "resume=r", "trainer.max_steps=9", cwd=tmp_path, env=env)
    own_id = json.loads((tmp_path / "r/run.json").read_text())["wandb_id"]
    assert f"W&B: {url}/team/cropmill/runs/{own_id}" in printed
    streams = [(path, json.loads(body)) for path, body in bodies if path.endswith("file_stream")]
    assert {path.split("/")[-2] for path, _ in streams} == {own_id}
    assert validated_steps(bodies) == [5, 9]


def test_a_server_that_never_answers_doesnt_hold_up_training(quick, tmp_path, monkeypatch):
    monkeypatch.setattr("cropmill.training.loggers.wandb.START_TIMEOUT", 2)
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    with server([], answers=False) as url:
        monkeypatch.setenv("WANDB_BASE_URL", url)
        printed = quick("train", "trainer.max_steps=5", "logger.upload=[images]", "hydra.run.dir=r")
    assert "W&B is offline (the server couldn't be reached" in printed
    assert printed.index("Run folder") < printed.index("W&B is offline")
    rows = history_of(tmp_path / "r").rows
    assert [row["test/top1"] for row in rows if "test/top1" in row] == [result_of(tmp_path / "r")["test"]["top1"]]
    assert list((tmp_path / "r/wandb").rglob("samples*.png"))


def test_the_dashboard_and_the_agents_sweep_name_what_is_logged():
    import runpy

    from cropmill.config.compose import compose
    from cropmill.runs.history import FIGURES, columns_for

    workspace = runpy.run_path(str(REPOSITORY / "examples/wandb/dashboard.py"))["dashboard"]("team", "cropmill")
    lines = [panel for section in workspace.sections for panel in section.panels if hasattr(panel, "smoothing_type")]
    named = {getattr(metric, "name", metric) for panel in lines for metric in (panel.x, *panel.y)}
    assert {"val/top1", "data_wait"} <= named <= set(columns_for(FIGURES))
    sweep = yaml.safe_load((REPOSITORY / "examples/wandb/sweep.yaml").read_text())
    assert sweep["metric"]["name"] in columns_for(FIGURES)
    overrides = [f"{key}={own.get('min', own.get('values', [0])[0])}" for key, own in sweep["parameters"].items()]
    assert compose("train", overrides)["optim"]["lr"] == sweep["parameters"]["optim.lr"]["min"]
