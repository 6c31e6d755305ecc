"""W&B's online mode, against a server of our own on loopback."""

import gzip
import json
import time
from http.server import BaseHTTPRequestHandler

import yaml
from helpers import REPOSITORY, result_of, run, serving
from wandb_files import history_of

KEY = "a" * 40


def server(bodies, answers=True):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            bodies.append(
                (self.path, (gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body).decode(errors="replace"))
            )
            if not answers:
                return time.sleep(120)
            project = {"id": "p", "name": "cropmill", "entity": {"id": "e", "name": "team"}}
            bucket = {
                "id": "b",
                "name": json.loads(body).get("variables", {}).get("name"),
                "displayName": "run",
                "project": project,
                "historyLineCount": 0,
            }
            data = {
                "viewer": {"id": "v", "entity": "team", "username": "team"},
                "upsertBucket": {"bucket": bucket, "inserted": True},
            }
            data["createRunFiles"] = {"runID": "b", "uploadHeaders": [], "files": []}
            reply = json.dumps({"data": data}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    return serving(Handler)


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
    rows = [
        json.loads(line)
        for _, body in streams
        for line in body.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
    ]
    assert [row["step"] for row in rows if "val/top1" in row] == [5, 9]


def test_a_server_that_never_answers_doesnt_hold_up_training(tmp_path):
    with server([], answers=False) as url:
        env = {"WANDB_BASE_URL": url, "WANDB_API_KEY": KEY}
        printed = run(
            "train", "trainer.max_steps=5", "logger.upload=[images]", "hydra.run.dir=r", cwd=tmp_path, env=env
        )
    assert "W&B is offline (the server couldn't be reached" in printed
    assert printed.index("Run folder") < printed.index("W&B is offline")
    rows = history_of(tmp_path / "r").rows
    assert [row["test/top1"] for row in rows if "test/top1" in row] == [result_of(tmp_path / "r")["test"]["top1"]]
    assert list((tmp_path / "r/wandb").rglob("samples*.png"))


def test_the_dashboard_and_the_agents_sweep_name_what_is_logged():
    import runpy

    from cropmill.config.compose import compose
    from cropmill.runs.history import COLUMNS

    workspace = runpy.run_path(str(REPOSITORY / "examples/wandb/dashboard.py"))["dashboard"]("team", "cropmill")
    lines = [panel for section in workspace.sections for panel in section.panels if hasattr(panel, "smoothing_type")]
    named = {getattr(metric, "name", metric) for panel in lines for metric in (panel.x, *panel.y)}
    assert {"val/top1", "data_wait"} <= named <= set(COLUMNS)
    sweep = yaml.safe_load((REPOSITORY / "examples/wandb/sweep.yaml").read_text())
    assert sweep["metric"]["name"] in COLUMNS
    overrides = [f"{key}={own.get('min', own.get('values', [0])[0])}" for key, own in sweep["parameters"].items()]
    assert compose("train", overrides)["optim"]["lr"] == sweep["parameters"]["optim.lr"]["min"]
