"""Check params.yaml before any work, and write each stage's part of it."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from ruamel.yaml import YAML

from plantflow.evaluation.detection import find_healthy_classes
from plantflow.evaluation.forecast import check_study_cost
from plantflow.features.backbone import WEIGHTS_DIRECTORY
from plantflow.images.inputs import find_pinned_manifest
from plantflow.images.listing import list_images
from plantflow.images.settings import DataSettings
from plantflow.params import PARAMS_FILE, Params, load_project
from plantflow.runtime.code_fingerprint import find_plugin_closure
from plantflow.runtime.context import PLUGIN_DIRECTORY, ProjectContext
from plantflow.runtime.devices import get_device_type
from plantflow.runtime.errors import UserError
from plantflow.runtime.files import create_directory_atomically, remove_path, write_json
from plantflow.runtime.options import find_methods
from plantflow.runtime.plugin_loader import is_plugin
from plantflow.stages import integrity, layout
from plantflow.stages.runner import compute_stage_fingerprint, guard_stage
from plantflow.tasks.factory import create_task

_DIRECTORIES_WITH_NAMED_OUTPUTS = (
    *("preprocess", "features", "synthesize", "train"),
    *("timings", "checksums"),
)
_INSTALLED_PLUGIN_LINKS = PLUGIN_DIRECTORY / ".installed"


def run_configure(directory: Path) -> Params:
    project, params = load_resolved_project(directory)
    with guard_stage(project, "configure"):
        _check_study_cost(project, params)
        with create_directory_atomically(project / layout.CONFIGURE) as output_directory:
            stage_settings = dict(_create_stage_settings(params))
            for address, settings in stage_settings.items():
                write_json(output_directory / layout.get_settings_file(address).name, settings)
            stage_paths = integrity.list_stage_paths(
                YAML(typ="safe").load(project / "dvc.yaml")["stages"],
                {name: experiment.preprocess for name, experiment in params.experiments.items()},
                stage_settings,
            )
            write_json(output_directory / layout.STAGE_PATHS.name, stage_paths)
            write_json(output_directory / layout.COMPUTE_SETTINGS.name, params.compute.model_dump())
            # For a worker on another machine.
            shutil.copyfile(project / PARAMS_FILE, output_directory / PARAMS_FILE)
            ignore = shutil.ignore_patterns(".*", "__pycache__")
            for name in (WEIGHTS_DIRECTORY, PLUGIN_DIRECTORY):
                shutil.copytree(project / name, output_directory / name, ignore=ignore)
            (output_directory / WEIGHTS_DIRECTORY / "none").touch()  # DVC keeps no empty directory
        _link_installed_plugins(project, params)
        remove_orphaned_outputs(project)
        integrity.record_checksums(project.directory, "configure")
    return params


def load_resolved_project(directory: Path) -> tuple[ProjectContext, Params]:
    """Return params.yaml once its inputs are known to exist and its weights are on disk."""
    project, params = load_project(directory)
    _check_inputs(project, params.data.resolve_paths(project.directory))
    with project.activate():
        get_device_type()
        return project, params.resolve_config()


def invalidate_outdated_settings(project: ProjectContext, params: Params) -> None:
    """Make DVC configure again after a change that it cannot see, such as a library upgrade."""
    with project.activate():
        _link_installed_plugins(project, params)
        for address, settings in _create_stage_settings(params):
            file = project / layout.get_settings_file(address)
            if file.exists() and settings["code"].encode() not in file.read_bytes():
                remove_path(project / layout.CONFIGURE)


def remove_orphaned_outputs(project: ProjectContext) -> None:
    """DVC leaves a renamed experiment's outputs behind, in directories that stages depend on."""
    addresses = [file.stem for file in (project / layout.CONFIGURE).glob("*.json")]
    expected = {project / layout.get_output_directory(*a.split("@")) for a in addresses}
    expected |= {project / layout.get_timing_file(address) for address in addresses}
    expected |= {project / layout.get_checksum_file(a) for a in ("configure", *addresses)}
    for name in _DIRECTORIES_WITH_NAMED_OUTPUTS:
        for path in set((project / layout.WORK / name).glob("*")) - expected:
            remove_path(path)


def _check_inputs(project: ProjectContext, data: DataSettings) -> None:
    paths = {key: path.resolve() for key, path in data.paths.items()}
    for key, path in paths.items():
        is_table = key in ("labels", "groups")
        if not (path.is_file() if is_table else path.exists()):
            kind = "table" if is_table else "directory or zip archive"
            raise UserError(f"{PARAMS_FILE}: data.{key}: there is no {kind} at {path}.")
        if is_table and path.is_relative_to((project / layout.REPORTS).resolve()):
            raise UserError(
                f"{PARAMS_FILE}: data.{key}: each run overwrites {path}. Name a copy in data/."
            )
    if "holdout" in paths and paths["holdout"].is_relative_to(paths["images"]):
        raise UserError(
            f"{PARAMS_FILE}: data.holdout lies inside data.images, so it would be trained on. "
            "Move it beside that directory."
        )


def _check_study_cost(project: ProjectContext, params: Params) -> None:
    data = params.data.resolve_paths(project.directory)
    manifest_file = find_pinned_manifest(data)
    manifest = pd.read_parquet(manifest_file) if manifest_file else list_images(data).table
    manifest = manifest[manifest.status == "ok"]
    labels = manifest.label[manifest.source == "images"]
    task = create_task(labels)
    if len(task.classes) < 2:  # `validate` reports that
        return
    store_count = 1 + sum(map(bool, params.preprocess.values()))
    stored_bytes = sum(f.stat().st_size for f in project.memo_directory.glob("shards/*/*.arrow"))
    required_bytes = len(manifest) * store_count * 3 * data.size**2 - stored_bytes
    find_healthy_classes(sorted(manifest.label.unique()), params.report.healthy)
    class_counts = task.count_classes(task.encode_labels(labels))
    check_study_cost(params.experiments, class_counts, params.split, max(required_bytes, 0))


def _create_stage_settings(params: Params) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each stage's address, and its arguments with the hash of the code that it runs."""
    values = params.model_dump(mode="json")
    specs, seed = values["experiments"], params.split.seed

    def create_entry(
        stage: str, name: str | None = None, *, methods: object = (), **arguments: Any
    ) -> tuple[str, dict[str, Any]]:
        code = compute_stage_fingerprint(stage, methods)
        arguments |= {"name": name} if name else {}
        return layout.get_stage_address(stage, name), {"code": code, **arguments}

    yield create_entry("ingest", data=values["data"])
    # An inferred group would take most of a given test split into training.
    infer_groups = params.audit.infer_groups and not params.split.given
    yield create_entry("audit", settings=values["audit"] | {"infer_groups": infer_groups})
    yield create_entry("validate", settings=values["validate"], split=values["split"])
    yield create_entry("split", settings=values["split"])
    for name, chain in params.preprocess.items():
        yield create_entry("preprocess", name, methods=chain, chain=values["preprocess"][name])
    for name, experiment in params.experiments.items():
        extractors = experiment.model.stored_extractors
        arguments = {
            "chain_name": experiment.preprocess,
            "extractors": [e.to_spec() for e in extractors],
        }
        yield create_entry("features", name, methods=extractors, **arguments)
        for stage in ("synthesize", "train"):
            yield create_entry(stage, name, methods=experiment, experiment=specs[name], seed=seed)
    healthy = params.report.healthy
    yield create_entry("evaluate", methods=params.experiments, experiments=specs, healthy=healthy)
    explained = [params.experiments[name] for name in params.report.explain]
    requested = {name: specs[name] for name in params.report.explain}
    yield create_entry("explain", methods=explained, requested=requested, seed=seed)
    yield create_entry("refit", seed=seed)
    chains, size = values["preprocess"], params.data.size
    yield create_entry("export", methods=params.preprocess, chains=chains, size=size)
    yield create_entry(
        "report", params={k: values[k] for k in values if k not in ("compute", "publish")}
    )


def _link_installed_plugins(project: ProjectContext, params: Params) -> None:
    """Link plug-in code from outside the project into `plugins`, where DVC sees it change."""
    modules = {
        type(method).__module__ for method in find_methods(params) if is_plugin(type(method))
    }
    files = find_plugin_closure(*modules).files
    link_directory = project / _INSTALLED_PLUGIN_LINKS
    remove_path(link_directory)
    for index, file in enumerate(sorted(f for f in files if f.parent != project.plugin_directory)):
        link_directory.mkdir(exist_ok=True)
        with suppress(OSError):  # Windows allows links only with a privilege
            # DVC reports a link to an uninstalled file by its name alone, so that holds the remedy.
            link_name = f"{index}-{file.stem}-if-missing-run-plantflow-prepare"
            (link_directory / link_name).symlink_to(file)
