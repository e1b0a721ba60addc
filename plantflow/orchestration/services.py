"""A project's own Prefect server, its workers and its schedule."""

import os
import secrets
import shutil
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

from dvc.config import Config
from filelock import FileLock, Timeout

from plantflow.orchestration.project_files import PROJECT_FILES
from plantflow.orchestration.supervision import Service
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError
from plantflow.runtime.progress import log_message
from plantflow.stages import layout

LOOPBACK = "127.0.0.1"
_PREFECT = [sys.executable, "-m", "prefect"]
_PREFECT_HOME = layout.LOCAL_STATE / "prefect"
_STARTUP_TIMEOUT_SECONDS = 180


@dataclass(frozen=True)
class Server:
    client_variables: dict[str, str]  # Prefect reads these when it is imported
    service: Service | None = None  # None if another process owns the server

    def wait_until_listening(self) -> None:
        assert self.service
        url = urlsplit(self.client_variables["PREFECT_API_URL"])
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while self.service.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((url.hostname, url.port)) == 0:
                    return
            time.sleep(0.1)
        raise UserError(f"The Prefect server did not start. {self.service.log_file} says why.")


@contextmanager
def start_server(project: ProjectContext, host: str = LOOPBACK, port: int = 0) -> Iterator[Server]:
    """Start the project's server, unless it runs already.

    Whoever can reach a server can run commands on its workers, so it requires a password.
    """
    home = project / _PREFECT_HOME
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (home / "password").exists():
        (home / "password").write_text(f"plantflow:{secrets.token_urlsafe(24)}")
    password = (home / "password").read_text()
    # With a home of its own, no profile of the user's can send the run to another server.
    client_variables = {"PREFECT_HOME": str(home), "PREFECT_API_AUTH_STRING": password}
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home / "server.lock", blocking=False))
        except Timeout:
            if port:
                raise UserError("This project's server runs already. Stop it first.") from None
            yield Server(client_variables | {"PREFECT_API_URL": (home / "url").read_text()})
            return
        port = _find_free_port(host, port)
        client_host = LOOPBACK if host == "0.0.0.0" else host
        client_variables["PREFECT_API_URL"] = f"http://{client_host}:{port}/api"
        (home / "url").write_text(client_variables["PREFECT_API_URL"])
        command = [
            *_PREFECT,
            "server",
            "start",
            "--host",
            host,
            "--port",
            str(port),
            "--analytics-off",
        ]
        server_variables = client_variables | {
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        }
        service = stack.enter_context(_create_service(project, "server", command, server_variables))
        server = Server(client_variables, service)
        server.wait_until_listening()
        yield server


def _find_free_port(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port)) as listener:
            return listener.getsockname()[1]
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --port."
        ) from None


def _create_service(
    project: ProjectContext, name: str, command: list[str], environment: Mapping[str, str]
) -> Service:
    return Service(command, project.directory, environment, project / _PREFECT_HOME / f"{name}.log")


def get_proxy_variables(api_url: str) -> dict[str, str]:
    """Return variables that exempt `api_url` from any proxy, which would read its password.

    An HTTPS connection is encrypted through the proxy, and may need it.
    """
    url, proxies = urlsplit(api_url), getproxies()
    if url.scheme != "http" or not proxies or proxies.get("no") == "*":
        return {}
    proxies["no"] = ",".join(filter(None, [proxies.get("no"), url.hostname]))
    # All are set, because one variable makes Python ignore the operating system's settings.
    return {
        convert_case(f"{scheme}_proxy"): value
        for scheme, value in proxies.items()
        for convert_case in (str.lower, str.upper)
    }


def run_flow(project: ProjectContext, should_publish: bool) -> Any:
    """Run the project's own flow in this process, and return its final state."""
    from prefect.events.worker import EventsWorker
    from prefect.flows import load_flow_from_entrypoint
    from prefect.logging.handlers import APILogWorker

    flow: Any = load_flow_from_entrypoint(f"{project / 'flows/pipeline.py'}:pipeline")
    try:
        return flow(publish=should_publish, return_state=True)
    finally:  # while the server can still receive them
        APILogWorker.drain_all()
        EventsWorker.drain_all()


@contextmanager
def prepare_worker(
    project: ProjectContext, pool: str
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yield a worker's command and variables. A GPU worker gets a checkout of its own."""
    command = [*_PREFECT, "worker", "start", "--pool", pool, "--type", "process"]
    variables = {
        "PLANTFLOW_PROJECT": str(project.directory),
        "PLANTFLOW_MEMO": str(project.memo_directory),
        "PREFECT_WORKER_QUERY_SECONDS": os.environ.get("PREFECT_WORKER_QUERY_SECONDS", "2"),
    }
    if pool != "gpu":
        yield command, variables
        return
    try:
        lock = FileLock(project / layout.WORKER_CHECKOUT.with_suffix(".lock")).acquire(
            blocking=False
        )
    except Timeout:
        raise UserError("A GPU worker runs in this project already. Use another clone.") from None
    with lock:
        variables["PLANTFLOW_PROJECT"] = str(_create_worker_checkout(project))
        yield [*command, "--limit", "1"], variables


def run_workers(project: ProjectContext, server: Server, has_gpu_worker: bool) -> None:
    """Deploy the schedule, and keep the server and the workers running until interrupted."""
    from plantflow.orchestration.notifications import describe_missing_block

    assert server.service
    _deploy_flows(project)
    _release_concurrency_slots()
    if warning := describe_missing_block(project):
        log_message(warning)
    with ExitStack() as stack:
        workers = []
        for pool in ("cpu", "gpu") if has_gpu_worker else ("cpu",):
            command, variables = stack.enter_context(prepare_worker(project, pool))
            service = _create_service(project, f"{pool}-worker", command, variables)
            workers.append(stack.enter_context(service))
        log_message(
            f"Serving at {os.environ['PREFECT_API_URL'].removesuffix('/api')}. "
            f"The password and the logs are in {project / _PREFECT_HOME}. Ctrl-C stops it all."
        )
        while True:
            time.sleep(1)
            if server.service.restart_if_stopped():
                server.wait_until_listening()
                _release_concurrency_slots()
            for worker in workers:
                worker.restart_if_stopped()


def _release_concurrency_slots() -> None:
    """A server keeps slots on disk but their leases in memory, so after a restart none expires.

    The flow's own lock still prevents overlapping runs.
    """
    from prefect import get_client
    from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate

    with get_client(sync_client=True) as client:
        for limit in client.read_global_concurrency_limits(limit=200):
            update = GlobalConcurrencyLimitUpdate(active_slots=0)
            client.update_global_concurrency_limit(limit.name, update)


def _deploy_flows(project: ProjectContext) -> None:
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    # Through the client, since `prefect work-pool create` asks GitHub for templates.
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for name in {"cpu", "gpu"} - {pool.name for pool in client.read_work_pools()}:
            client.create_work_pool(
                WorkPoolCreate(name=name, type="process", base_job_template=template)
            )
    command = [*_PREFECT, "--no-prompt", "deploy", "--all"]
    with _create_service(project, "deploy", command, {}) as service:
        if service.process.wait():
            raise UserError(f"prefect.yaml could not be deployed; see {service.log_file}.")


def ensure_remote(project: ProjectContext, allow_local: bool) -> None:
    config = Config(str(project / ".dvc"))
    if config["core"].get("remote"):
        return
    if not allow_local:
        raise UserError(
            "A worker on another machine needs a DVC remote: dvc remote add -d NAME URL"
        )
    with config.edit("local") as local:
        local["core"]["remote"] = "handover"
        local["remote"]["handover"] = {"url": str(project / layout.LOCAL_STATE / "handover")}


def _create_worker_checkout(project: ProjectContext) -> Path:
    """Return a second checkout with this project's pipeline and remote, but no images."""
    checkout = project / layout.WORKER_CHECKOUT
    for name in (*PROJECT_FILES, "params.yaml"):
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(project / name, checkout / name)
    config = Config(str(project / ".dvc"))
    remote_name = config["core"]["remote"]
    remote = config["remote"][remote_name]
    with Config(str(checkout / ".dvc")).edit("local") as local:
        local["core"].update(remote=remote_name, no_scm=True)
        local["remote"][remote_name] = {**remote, "url": str(remote["url"])}
    return checkout
