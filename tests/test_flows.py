"""The flows, against real Prefect servers and workers on loopback."""

import json
import os
import re
import signal
import threading
from contextlib import contextmanager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import psutil
import pytest
from prefect.states import Completed

from plantflow.images.sample import write_sample
from plantflow.orchestration import remote_execution
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError
from tests.example_plugins import OTHER_KINDS_SOURCE, write_plugin
from tests.project import (
    ProjectDriver,
    assert_same_results,
    find_free_port,
    kill_process_tree,
    needs_git,
    run_command,
    wait_until,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends signals")

PERMISSIVE_GATE = {"min_aca": 0, "min_recall": 0}


class PrefectApiClient:
    def __init__(self, project, port, process):
        self.process = psutil.Process(process.pid)
        password = (project / ".plantflow/prefect/password").read_text()
        url = f"http://127.0.0.1:{port}/api"
        self.env = {
            "PREFECT_API_URL": url,
            "PREFECT_API_AUTH_STRING": password,
            "PREFECT_HOME": str(Path("prefect-home").absolute()),
        }
        self.http = httpx.Client(base_url=url, auth=tuple(password.split(":")), timeout=60)

    def get(self, path):
        return self._send_request("GET", path)

    def post(self, path, **body):
        return self._send_request("POST", path, json=body)

    def _send_request(self, *request, **options):
        def try_request():  # 503 means that SQLite is busy; Prefect's own client also retries
            with suppress(httpx.TransportError):  # the server is restarting
                response = self.http.request(*request, **options)
                return response.status_code != 503 and response

        return wait_until(try_request, poll_interval=0.5).raise_for_status().json()

    def kill_server(self):
        (server,) = [child for child in self.process.children() if "server" in child.cmdline()]
        server.kill()

    def create_webhook_block(self, url):
        block_type_id = self.get("/block_types/slug/custom-webhook")["id"]
        schemas = {"block_type_id": {"any_": [block_type_id]}}
        self.post(
            "/block_documents/",
            name="failures",
            block_type_id=block_type_id,
            block_schema_id=self.post("/block_schemas/filter", block_schemas=schemas)[0]["id"],
            data={"name": "receiver", "url": url, "json_data": {"text": "{{body}}"}},
        )

    def start_nightly_run(self):
        nightly = self.get("/deployments/name/plantflow/nightly")
        return self.post(f"/deployments/{nightly['id']}/create_flow_run")["id"]

    def wait_for_final_state(self, run_id):
        def get_final_state():
            state = self.get(f"/flow_runs/{run_id}")["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and state

        return wait_until(get_final_state, poll_interval=0.5)

    def list_child_runs(self, run_id):
        run_filter = {"parent_flow_run_id": {"any_": [run_id]}}
        return self.post("/flow_runs/filter", flow_runs=run_filter, sort="EXPECTED_START_TIME_ASC")


@contextmanager
def run_server(project, *options, env=None):
    port, log = find_free_port(), Path("serve.log")
    process = project.start_process(
        "plantflow", "serve", "--port", port, *options, log=log, env=env
    )
    try:
        wait_until(lambda: "Serving at" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield PrefectApiClient(project, port, process)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert not [
            child
            for child in descendants
            if child.is_running() and child.status() != psutil.STATUS_ZOMBIE
        ]
        assert "Traceback" not in log.read_text()
    finally:
        kill_process_tree(process)


@contextmanager
def run_webhook_receiver():
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", messages
        server.shutdown()


def parse_task_states(output):
    return dict(re.findall(r"Task run '(.*?)' - Finished in state (\w+)", output))


def test_plantflow_run_matches_dvc_without_a_server(project, finished_project):
    states = parse_task_states(project.run_command("plantflow", "run"))
    assert set(states.values()) == {"Cached"}
    assert len(states) == len(re.findall("cmd:", (project / "dvc.lock").read_text()))

    (project / "reports/summary.parquet").unlink()
    with project.edit_params() as params:
        params["experiments"]["duplicate"] = params["experiments"]["smote"]
    (project / "work/split/folds.parquet").unlink()
    output = project.run_command("plantflow", "run")
    states = parse_task_states(output)
    assert [states[name] for name in ("ingest", "split", "train@smote", "train@duplicate")] == [
        *("Cached", "Restored", "Cached", "Completed")
    ]
    assert "Task run 'report' - Report:" in output
    assert "up to date" in project.run_command("dvc", "status")
    summary = project.read_table("summary").set_index("experiment")
    assert (
        summary.aca["duplicate"]
        == finished_project.read_table("summary").set_index("experiment").aca["smote"]
    )

    for image_file in sorted((project / "photos/blight").iterdir())[1:]:
        image_file.unlink()
    output = project.run_command("plantflow", "run", expect_success=False)
    assert "Error: Class 'blight' has fewer than 2" in output.splitlines()[-1]
    assert output.count("Running stage 'validate'") == 1


def test_scheduled_run_trains_on_gpu_worker_and_publishes(project):
    write_plugin(OTHER_KINDS_SOURCE, "mine.py", project.directory)  # which the worker does not have
    schedule = project / "prefect.yaml"
    schedule.write_text(schedule.read_text().replace('cron: "0 2 * * *"', "interval: 15"))
    with project.edit_params() as params:
        params["experiments"]["plain"]["model"]["classifier"] = "centroids"
        params["publish"] = PERMISSIVE_GATE
    with run_server(project) as server:
        assert httpx.post(f"{server.http.base_url}flow_runs/filter").status_code == 401

        def list_flow_runs(state):
            return server.post(
                "/flow_runs/filter", flow_runs={"state": {"type": {"any_": [state]}}}
            )

        first_run_id = wait_until(lambda: list_flow_runs("RUNNING"), poll_interval=0.5)[0]["id"]
        wait_until(
            lambda: server.list_child_runs(first_run_id) or list_flow_runs("FAILED"),
            poll_interval=0.5,
        )
        nightly = server.get("/deployments/name/plantflow/nightly")["id"]
        assert (
            wait_until(lambda: list_flow_runs("CANCELLED"), poll_interval=0.5)[0]["deployment_id"]
            == nightly
        )
        server.post(f"/deployments/{nightly}/pause_deployment")
        write_sample(project / "photos", {"healthy": 19})  # adds one image during the run

        state = server.wait_for_final_state(first_run_id)
        assert state["name"] == "Completed", state
        submitted_stages = [child["name"] for child in server.list_child_runs(first_run_id)]
        assert "train@plain" in submitted_stages
        assert "synthesize@plain" not in submitted_stages  # it has no balancer
        artifacts = server.post(
            "/artifacts/filter", artifacts={"flow_run_id": {"any_": [first_run_id]}}
        )
        assert {artifact["key"] for artifact in artifacts} == {"scores", "validation"}
    assert (project / ".plantflow/gpu-worker/work/train/plain/predictions.parquet").exists()
    assert "first published run" in (project / "published/latest/reports/index.html").read_text()
    assert "ingest" in project.run_command("dvc", "status")


@needs_git
def test_remote_worker_timeout_cancellation_and_kill_are_handled(project, tuned_project, tmp_path):
    project.run_command("dvc", "remote", "add", "-d", "storage", tmp_path / "storage")
    project.commit_all()
    run_command("git", "clone", project.directory, tmp_path / "clone")
    clone, log = ProjectDriver(tmp_path / "clone"), Path("worker.log")
    with project.add_network().edit_params() as params:
        params["publish"] = PERMISSIVE_GATE | {"notify": "custom-webhook/failures"}
        params["compute"] = {"worker_timeout": 0.05, "workers": 1}

    with (
        run_server(project, "--no-gpu-worker") as server,
        run_webhook_receiver() as (url, messages),
    ):
        server.create_webhook_block(url)
        assert (
            "No worker of the gpu pool"
            in server.wait_for_final_state(server.start_nightly_run())["message"]
        )
        assert "No worker of the gpu pool" in wait_until(lambda: messages)[0]["text"]
        assert not (project / "published/latest").exists()

        with project.edit_params() as params:
            params["compute"]["worker_timeout"] = 0.6
        worker = clone.start_process("plantflow", "worker", log=log, env=server.env)
        try:
            cancelled = server.start_nightly_run()
            wait_until(lambda: "fold 0, epoch 2 " in log.read_text())
            server.post(f"/flow_runs/{cancelled}/set_state", state={"type": "CANCELLING"})
            assert server.wait_for_final_state(cancelled)["type"] == "CANCELLED"
            assert (
                server.wait_for_final_state(server.list_child_runs(cancelled)[-1]["id"])["type"]
                == "CANCELLED"
            )

            for memo in (clone / ".plantflow/memo").glob("*"):
                memo.rename(memo.with_name(f"{memo.name}-before"))
            log_offset = len(log.read_text())
            killed = server.start_nightly_run()
            wait_until(lambda: "fold 1, epoch 5 " in log.read_text()[log_offset:])
            kill_process_tree(worker)
            worker = clone.start_process("plantflow", "worker", log=log, env=server.env)
            state = server.wait_for_final_state(killed)
        finally:
            kill_process_tree(worker)
    assert state["name"] == "Completed", state
    assert "fold 1: resuming after epoch" in log.read_text()
    assert "fold 0, epoch" not in log.read_text()
    assert (clone / "params.yaml").read_text() != (project / "params.yaml").read_text()
    assert not (clone / "work").exists()
    assert_same_results(project, tuned_project)
    assert "up to date" in project.run_command("dvc", "status")


def test_worker_rejects_other_code_and_a_users_project():
    for directory, message in {
        ".plantflow/gpu-worker": "other code",
        ".": "would overwrite",
    }.items():
        with pytest.raises(UserError, match=message):
            remote_execution.run_submitted_stage(ProjectContext.create(directory), "refit", {}, "")


def test_nightly_run_survives_a_killed_server_a_proxy_and_a_manual_run(project, monkeypatch):
    with project.edit_params() as params:
        params["publish"] = PERMISSIVE_GATE | {"notify": "custom-webhook/failures"}
    project.run_repro()
    project.run_command("dvc", "remote", "add", "-d", "storage", Path("storage").absolute())
    with run_webhook_receiver() as (proxy_url, proxied_requests), monkeypatch.context() as patch:
        for name in ("no_proxy", "NO_PROXY"):
            patch.delenv(name, raising=False)
        with (
            run_server(project, "--no-gpu-worker", env={"http_proxy": proxy_url}) as server,
            run_webhook_receiver() as (url, messages),
        ):
            assert "Failures will not be notified" in Path("serve.log").read_text()
            server.create_webhook_block(url)
            (limit,) = server.post("/v2/concurrency_limits/filter")
            server.http.patch(f"/v2/concurrency_limits/{limit['id']}", json={"active_slots": 1})
            server.kill_server()
            wait_until(lambda: not server.post("/v2/concurrency_limits/filter")[0]["active_slots"])

            # The entry that a manual `dvc repro` holds while it runs a stage.
            holder = {"pid": os.getpid(), "cmd": "dvc repro"}
            lock_file = project / ".dvc/tmp/rwlock"
            lock_file.write_text(json.dumps({"write": {str(project / "work/split"): holder}}))
            run_id, log = server.start_nightly_run(), project / ".plantflow/prefect/cpu-worker.log"
            wait_until(lambda: "Waiting for another DVC command" in log.read_text())
            lock_file.write_text("{}")
            assert server.wait_for_final_state(run_id)["name"] == "Completed"

            (project / "params.yaml").write_text("data: [")
            assert server.wait_for_final_state(server.start_nightly_run())["type"] == "FAILED"
            assert "params.yaml" in wait_until(lambda: messages)[0]["text"]
    assert not proxied_requests
    assert "Traceback" not in log.read_text().rpartition("Waiting for another DVC command")[2]


def test_waiting_for_the_gpu_worker_outlasts_an_outage_of_the_server(monkeypatch):
    running = SimpleNamespace(id=1, state=None, labels={})
    finished = SimpleNamespace(state=Completed())
    client = Mock(read_flow_run=Mock(side_effect=[httpx.ConnectError("refused"), finished]))
    monkeypatch.setattr(remote_execution, "get_client", lambda **_: nullcontext(client))
    monkeypatch.setattr(remote_execution.processes, "stop_requested", threading.Event())
    assert remote_execution._wait_for_flow_run(running, heartbeat_timeout_seconds=60) is finished
