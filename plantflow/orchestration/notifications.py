"""Notifying the Prefect block that `publish.notify` names."""

from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.blocks.core import Block
from prefect.states import State
from ruamel.yaml import YAML, YAMLError

from plantflow.params import PARAMS_FILE
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import format_unknown_name
from plantflow.runtime.files import read_json, write_json
from plantflow.stages import layout

_LAST_BLOCK_NAME_FILE = layout.LOCAL_STATE / "notify.json"


def read_block_name(project: ProjectContext) -> str | None:
    """Return `publish.notify`, or its last known value if params.yaml cannot be parsed."""
    file = project / _LAST_BLOCK_NAME_FILE
    with suppress(YAMLError, OSError, ValueError, AttributeError, TypeError):
        params = YAML(typ="safe").load(project / PARAMS_FILE)
        write_json(file, (params.get("publish") or {}).get("notify"))
    return read_json(file) if file.exists() else None


def describe_missing_block(project: ProjectContext) -> str | None:
    """Return a warning if the server lacks the block, which a failed run would reveal too late."""
    if not (name := read_block_name(project)):
        return None
    with get_client(sync_client=True) as client:
        documents = client.read_block_documents(include_secrets=False)
    names = [f"{each.block_type.slug}/{each.name}" for each in documents if each.block_type]
    if name in names:
        return None
    return (
        f"Failures will not be notified. {PARAMS_FILE}: publish.notify: "
        f"{format_unknown_name('block', name, names)}"
    )


def send_notification(project: ProjectContext, run_name: str, state: State) -> None:
    if name := read_block_name(project):
        block: Any = Block.load(name, _sync=True)  # type: ignore[call-arg]
        block.notify(state.message or state.name, f"plantflow run {run_name}: {state.name}")
