"""Publishing a project's finished run, and creating a project that retrains a published one."""

import platform
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock
from ruamel.yaml import YAML

from plantflow.features.backbone import WEIGHTS_DIRECTORY, BackboneConfig
from plantflow.images.settings import UNSET_PATH
from plantflow.images.store import PINNED_MANIFEST
from plantflow.inference.config import verify_model
from plantflow.orchestration.dvc_state import lock_finished_run
from plantflow.orchestration.project_files import create_project
from plantflow.params import PARAMS_FILE, Params, load_project
from plantflow.publishing.changes import RunComparison, RunReports
from plantflow.publishing.gate import list_gate_failures
from plantflow.publishing.published_runs import RECORD_FILE, PublishedRuns, resolve_run_directory
from plantflow.report.page import insert_changes
from plantflow.runtime.checksums import MANIFEST_FILE
from plantflow.runtime.code_fingerprint import compute_package_fingerprint, get_library_versions
from plantflow.runtime.context import PLUGIN_DIRECTORY, ProjectContext
from plantflow.runtime.errors import UserError, format_names
from plantflow.runtime.files import (
    create_directory_atomically,
    hash_file,
    link_directory,
    link_or_copy,
    read_json,
    write_json,
)
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.runtime.options import find_methods
from plantflow.runtime.plugin_loader import is_plugin
from plantflow.runtime.progress import log_message
from plantflow.runtime.text import format_yaml
from plantflow.stages import layout
from plantflow.stages.integrity import verify_configuration, verify_outputs

FORMAT_VERSION = 1


def publish_run(project: ProjectContext, force: bool = False) -> Path:
    """Publish the finished run if it passes the gate, and return the latest published run."""
    gate, runs = load_project(project.directory)[1].publish, PublishedRuns(project / "published")
    # DVC's lock keeps any run from changing the outputs while they are copied.
    with (
        project.activate(),
        FileLock(project / layout.LOCAL_STATE / "publish.lock"),
        lock_finished_run(project),
    ):
        verify_configuration(project.directory)
        verify_outputs(project.directory, [layout.REPORTS, layout.INGEST])
        verify_model(project / layout.MODEL)
        reports, previous = RunReports(project / layout.REPORTS), runs.find_latest()
        params = Params.model_validate(
            read_json(project / layout.get_settings_file("report"))["params"]
        )
        results = layout.IMAGES, layout.PREDICTIONS, layout.MODEL / "model.json"
        content = compute_fingerprint(params, [hash_file(project / file) for file in results])
        if previous and read_json(previous / RECORD_FILE)["content"] == content:
            runs.set_latest(previous)  # the user may have renamed it
            log_message(f"Nothing has changed since {previous.name} was published.")
            return previous
        comparison = (
            RunComparison(RunReports(previous / layout.REPORTS), reports) if previous else None
        )
        if not force and (failures := list(list_gate_failures(reports, comparison, gate))):
            raise UserError(
                f"Not published. {' '.join(failures)} To override: plantflow publish --force"
            )
        target = runs.get_next_directory()
        with create_directory_atomically(target) as directory:
            _copy_results(project, directory)
            _pin_inputs(project, directory, params)
            edited_blocks = _list_edited_blocks(previous, directory) if previous else []
            page = directory / layout.PAGE
            page.write_bytes(
                insert_changes(page.read_bytes().decode(), comparison, edited_blocks).encode()
            )
            record = {"format": FORMAT_VERSION, "content": content, "forced": force}
            write_json(directory / RECORD_FILE, record | _get_versions())
        runs.set_latest(target)
        runs.remove_oldest(gate.keep)
    log_message(f"Published {target}")
    return target


def _copy_results(project: ProjectContext, run_directory: Path) -> None:
    """Copy, since a hard link would pass a user's edit on to DVC's cache."""

    def list_hidden_names(_: str, names: list[str]) -> list[str]:
        return [name for name in names if name.startswith(".") and name != MANIFEST_FILE]

    for name in (layout.REPORTS, layout.MODEL):
        shutil.copytree(
            project / name,
            run_directory / name,
            copy_function=shutil.copyfile,
            ignore=list_hidden_names,
        )
    for file_name in ("dvc.lock", "dvc.yaml"):
        shutil.copyfile(project / file_name, run_directory / file_name)


def _list_edited_blocks(previous_run: Path, new_run: Path) -> list[str]:
    """The earlier settings are not validated, since they may name a plug-in that is gone."""
    before, after = (YAML(typ="safe").load(run / PARAMS_FILE) for run in (previous_run, new_run))
    blocks = "audit", "split", "preprocess", "experiments"
    return [block for block in blocks if before.get(block) != after[block]]


def _pin_inputs(project: ProjectContext, run_directory: Path, params: Params) -> None:
    link_directory(project / layout.INGEST, run_directory / "photos")
    (run_directory / WEIGHTS_DIRECTORY).mkdir()
    methods: list[Any] = list(find_methods(params))
    for backbone in (method for method in methods if isinstance(method, BackboneConfig)):
        if not (target := run_directory / backbone.relative_weights_path).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            # A file of the user's own may later be overwritten in place.
            copy = shutil.copyfile if backbone.weights else link_or_copy
            copy(backbone.get_weights_file().resolve(), target)
    plugins = project / layout.CONFIGURE / PLUGIN_DIRECTORY
    if plugins.exists() and any(is_plugin(type(method)) for method in methods):
        shutil.copytree(plugins, run_directory / PLUGIN_DIRECTORY, copy_function=shutil.copyfile)
    settings = params.model_dump(mode="json", exclude={"compute", "publish"})
    settings["data"] |= {"images": "photos"} | dict.fromkeys(
        ("labels", "groups", "holdout"), UNSET_PATH
    )
    (run_directory / PARAMS_FILE).write_text(format_yaml(settings), "utf-8")
    installed = sorted({f"{each.name}=={each.version}\n" for each in metadata.distributions()})
    (run_directory / "constraints.txt").write_text("".join(installed), "utf-8")


def _get_versions() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "versions": {"plantflow code": compute_package_fingerprint(), **get_library_versions()},
    }


def create_retraining_project(run_directory: Path, directory: Path, run_plugins: bool) -> None:
    """Create a project from a published run's images, labels, parameters, weights and plug-ins."""
    run_directory = resolve_run_directory(run_directory)
    if not (run_directory / "photos" / PINNED_MANIFEST).is_file():
        raise UserError(
            f"{run_directory} is no published run. Name a directory such as published/latest."
        )
    record, current_versions = read_json(run_directory / RECORD_FILE), _get_versions()["versions"]
    if record["format"] > FORMAT_VERSION:
        raise UserError(f"{run_directory} was published by a newer plantflow. Upgrade plantflow.")
    if directory.exists() and any(directory.iterdir()):
        raise UserError(f"{directory} is not empty. Choose another directory.")
    plugins = run_directory / PLUGIN_DIRECTORY
    if plugins.exists() and not run_plugins:
        raise UserError(
            f"This run needs the code in {plugins}. If you trust it, add --run-plugins."
        )
    if changed := [
        name for name, v in record["versions"].items() if current_versions.get(name) != v
    ]:
        log_message(
            f"The run was made with other versions of {format_names(changed)}, so scores may "
            f"differ. {run_directory / 'constraints.txt'} lists those that it used."
        )
    create_project(directory, "quick", {})
    for name in ("photos", WEIGHTS_DIRECTORY):
        link_directory(run_directory / name, directory / name)
    if plugins.exists():
        shutil.copytree(plugins, directory / PLUGIN_DIRECTORY, dirs_exist_ok=True)
    (directory / "photos" / ".gitignore").write_text("*\n")
    shutil.copyfile(run_directory / PARAMS_FILE, directory / PARAMS_FILE)
