"""Reading and updating what DVC knows about a project."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo, lock_repo
from dvc.repo.reproduce import plan_repro
from dvc.utils.serialize import load_yaml, modify_yaml

from plantflow.orchestration.commands import LogFunction, retry_while_busy, run_dvc
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError, get_first_line
from plantflow.stages import layout

# Threads queue here, since DVC tries its own lock only twice a second.
_repo_lock = threading.Lock()


@dataclass(frozen=True)
class Stage:
    address: str
    dependencies: tuple[str, ...]
    pool: str | None
    is_changed: bool


@contextmanager
def _open_repo(project: ProjectContext) -> Iterator[Repo]:
    try:
        with _repo_lock, Repo(str(project.directory), _wait_for_lock=True) as repo, lock_repo(repo):
            yield repo
    except DvcException as error:
        raise UserError(f"DVC cannot read the project: {error}") from None


def _get_address(stage: Any) -> str:
    """DVC's own `addressing` depends on the working directory. A .dvc file has no name."""
    return getattr(stage, "name", None) or stage.addressing


@retry_while_busy
def read_graph(project: ProjectContext) -> list[Stage]:
    """Return the stages of dvc.yaml in topological order."""
    with _open_repo(project) as repo:
        changes, graph = repo.status(), repo.index.graph
        return [
            Stage(
                _get_address(stage),
                tuple(map(_get_address, graph.successors(stage))),
                (stage.meta or {}).get("pool"),
                stage.addressing in changes,
            )
            for stage in plan_repro(graph)
            if not stage.is_data_source
        ]


def describe_staleness(project: ProjectContext) -> str | None:
    """Return a warning if the scores on disk are not those of the current images and settings."""
    try:
        with _open_repo(project) as repo:
            stages = [s for s in plan_repro(repo.index.graph) if _get_address(s) != "report"]
            changed_stage = next((stage for stage in stages if stage.status()), None)
    except (UserError, OSError) as error:
        return f"These results may be stale. {get_first_line(error).partition(', it is')[0]}."
    return changed_stage and (
        f"These results are stale: the stage '{_get_address(changed_stage)}' has failed or has not "
        "run since its inputs changed. Run `dvc repro`."
    )


@contextmanager
def lock_finished_run(project: ProjectContext) -> Iterator[None]:
    """Hold DVC's lock on a run whose stages are consistent with one another.

    Images that have arrived since `ingest` do not matter: the next run reads them.
    """
    with _open_repo(project) as repo:
        for stage in plan_repro(repo.index.graph):
            changes = stage.status().get(stage.addressing, [])
            if _get_address(stage) == "ingest":
                work_directory = str(project / layout.WORK)
                settings = [dep for dep in stage.deps if dep.fs_path.startswith(work_directory)]
                changes = [c for c in changes if "changed deps" not in c]
                changes += [dep for dep in settings if dep.status()]
            if changes:
                raise UserError(
                    f"Stage '{_get_address(stage)}' is not up to date. Run `dvc repro` first."
                )
        yield


@retry_while_busy
def is_up_to_date(project: ProjectContext, address: str) -> bool:
    with _open_repo(project) as repo:
        return not any(
            stage.status() for stage in repo.index.stages if _get_address(stage) == address
        )


def read_lock_entries(project: ProjectContext, addresses: list[str]) -> dict[str, Any]:
    """Return what dvc.lock records of these stages: the hashes of their inputs and outputs."""
    with _open_repo(project):
        stages = load_yaml(str(project / "dvc.lock"))["stages"]
    return {address: stages[address] for address in addresses}


@retry_while_busy
def import_lock_entries(
    project: ProjectContext, entries: Mapping[str, Any], log: LogFunction
) -> None:
    """Record stages that ran on another machine, and pull the outputs that are missing here."""
    with _open_repo(project) as repo:
        with modify_yaml(str(project / "dvc.lock")) as lock:
            lock.setdefault("schema", "2.0")
            lock.setdefault("stages", {}).update(entries)
        stages = (stage for stage in repo.index.stages if _get_address(stage) in entries)
        present = {_get_address(stage) for stage in stages if not stage.changed_outs()}
    # `dvc pull` and `dvc push` parse all of dvc.lock twice for each target, so each one counts.
    if missing := [address for address in entries if address not in present]:
        run_dvc(project, "pull", "--force", *missing, log=log)
