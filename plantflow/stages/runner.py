"""Running a stage with its settings, its context, a lock, reserved disk space and a timer."""

import importlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_type_hints

from filelock import FileLock
from pydantic import TypeAdapter

from plantflow.runtime import memo
from plantflow.runtime.code_fingerprint import compute_code_fingerprint
from plantflow.runtime.compute import ComputeSettings
from plantflow.runtime.context import PLUGIN_DIRECTORY, ProjectContext
from plantflow.runtime.devices import describe_hardware
from plantflow.runtime.errors import UserError, report_gpu_out_of_memory
from plantflow.runtime.files import read_json, remove_path, remove_temporary_paths, write_json
from plantflow.stages import integrity, layout

_RESERVED_BYTES = 2**21


def open_configured_project(directory: str | Path) -> ProjectContext:
    """Return the context with the compute settings and plug-ins that `configure` last recorded."""
    integrity.verify_configuration(Path(directory))
    file = Path(directory, layout.COMPUTE_SETTINGS)
    compute = ComputeSettings.model_validate(read_json(file)) if file.exists() else None
    project = ProjectContext.create(directory, compute)
    # This copy cannot change while a stage runs, and a GPU worker receives it with the settings.
    return replace(project, plugin_directory=project / layout.CONFIGURE / PLUGIN_DIRECTORY)


def compute_stage_fingerprint(stage: str, methods: object) -> str:
    return compute_code_fingerprint(f"{__package__}.{stage}", methods=methods)


def run_stage(project: ProjectContext, stage: str, name: str | None = None) -> None:
    """Call `run_<stage>` in the module `stage`, with the arguments that `configure` wrote."""
    start_time, address = time.perf_counter(), layout.get_stage_address(stage, name)
    if not (settings_file := project / layout.get_settings_file(address)).exists():
        raise UserError(f"There are no settings for a stage '{address}'. Run `dvc repro`.")
    settings = read_json(settings_file)
    configured_code = settings.pop("code")
    with guard_stage(project, address):
        function = getattr(importlib.import_module(f"{__package__}.{stage}"), f"run_{stage}")
        types = get_type_hints(function, include_extras=True)
        try:
            arguments = {k: TypeAdapter(types[k]).validate_python(v) for k, v in settings.items()}
        except KeyError, ValueError:  # the settings name an option or a plug-in that is not here
            arguments = None
        if arguments is None or configured_code != compute_stage_fingerprint(stage, arguments):
            raise UserError(
                f"Stage '{address}' was configured for another version of plantflow, its plug-ins "
                "or its libraries than runs here. Run `plantflow prepare`, then `dvc repro`."
            )
        remove_temporary_paths(project / layout.get_output_directory(stage, name))
        integrity.verify_inputs(project.directory, address)
        with memo.protect_used_entries():
            function(project, **arguments)
        if stage == "report":  # the last stage, which has already read the timings
            memo.evict_entries(project.compute.memo_gb * 1e9)
        else:
            timing = {"stage": stage, "name": name, "seconds": time.perf_counter() - start_time}
            timing["hardware"] = describe_hardware() if stage == "train" else None
            write_json(project / layout.get_timing_file(address), timing)
        integrity.record_checksums(project.directory, address)


@contextmanager
def guard_stage(project: ProjectContext, address: str) -> Iterator[None]:
    """Activate the project, wait for any orphaned run of this stage, and reserve disk space.

    DVC rewrites dvc.lock in place, so a disk that is full at that moment would truncate it.
    """
    directory = project / layout.LOCAL_STATE / "running"
    directory.mkdir(parents=True, exist_ok=True)
    reserve_file = directory / f"{address}.reserve"
    with project.activate(), FileLock(directory / f"{address}.lock"), report_gpu_out_of_memory():
        try:
            reserve_file.write_bytes(os.urandom(_RESERVED_BYTES))
            yield
        finally:
            remove_path(reserve_file)
