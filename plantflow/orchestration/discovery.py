"""Finding the project that a path belongs to, and that project's inputs."""

from contextlib import suppress
from pathlib import Path

from plantflow.images.settings import DataSettings
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import read_json
from plantflow.stages import layout


def find_project(path: Path) -> ProjectContext | None:
    for directory in (path, *path.parents):
        if (directory / "dvc.yaml").is_file() and (directory / ".dvc").is_dir():
            return ProjectContext.create(directory)
    return None


def list_project_inputs(*projects: ProjectContext | None) -> dict[Path, str]:
    """Return each path under `data` with its key, as `configure` last recorded them."""
    inputs: dict[Path, str] = {}
    for project in filter(None, projects):
        with suppress(FileNotFoundError, ValueError):
            settings = read_json(project / layout.get_settings_file("ingest"))["data"]
            data = DataSettings.model_validate(settings).resolve_paths(project.directory)
            inputs |= {path.resolve(): f"data.{key}" for key, path in data.paths.items()}
    return inputs
