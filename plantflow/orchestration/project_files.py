"""Creating a project's files, and attaching the project to the installed plantflow."""

import compileall
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from dvc.config import Config
from dvc.config_schema import RelPath
from ruamel.yaml import YAML

from plantflow.runtime.code_fingerprint import PACKAGE_DIRECTORY
from plantflow.runtime.errors import UserError, format_unknown_name
from plantflow.runtime.files import remove_path, write_atomically
from plantflow.runtime.progress import log_message

CODE_REMOTE = "plantflow-code"
SAMPLE_DIRECTORY = Path("data", "sample")
_CODE_LINK = Path(".plantflow-code", PACKAGE_DIRECTORY.name)
STUDIES = {file.stem: file for file in sorted((PACKAGE_DIRECTORY / "studies").glob("*.yaml"))}

# A wheel carries copies of the repository's own files; a checkout has the files themselves.
_BUNDLED_TEMPLATE = PACKAGE_DIRECTORY.with_name("plantflow_template")
_TEMPLATE = _BUNDLED_TEMPLATE if _BUNDLED_TEMPLATE.is_dir() else PACKAGE_DIRECTORY.parent
_PIPELINE_FILES = ("dvc.yaml", "flows/pipeline.py")
PROJECT_FILES = (
    *_PIPELINE_FILES,
    *(".dvc/config", ".dvcignore", "data/none", "prefect.yaml"),
    *(f"{name}.gitignore" for name in ("", ".dvc/", "plugins/", "reports/", "weights/")),
)


def create_project(directory: Path, study: str, data: dict[str, str]) -> None:
    """Write a project whose params.yaml is the study, with the keys of `data` under `data`."""
    if study not in STUDIES:
        raise UserError(f"--study: {format_unknown_name('study', study, STUDIES)}")
    reserved_names = (*PROJECT_FILES, "params.yaml", "model", "work", "reports")
    if existing_names := [name for name in reserved_names if (directory / name).exists()]:
        raise UserError(
            f"{directory / existing_names[0]} exists already. Choose another directory."
        )
    _copy_from_template(directory, PROJECT_FILES)
    yaml = YAML()
    yaml.width = 4096
    params = yaml.load(STUDIES[study])
    params["data"].update(data)
    yaml.dump(params, directory / "params.yaml")
    # A clone has no config.local yet. .dvc/tmp exists there and always differs, so the clone's
    # first run begins with `configure`, which finds the package.
    config_file = directory / ".dvc" / "config"
    config_file.write_bytes(config_file.read_bytes().replace(b"../plantflow", b"tmp"))
    if shutil.which("git") and not _is_tracked_by_git(directory):
        subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
    ignore_images(directory, data.get("images"), data.get("holdout"))
    attach_package(directory)


def ignore_images(project_directory: Path, *paths: str | None) -> None:
    """Keep `git add -A` from staging original images, whose EXIF data can hold a GPS position."""
    parents = project_directory, *project_directory.parents
    work_tree = next((each for each in parents if (each / ".git").exists()), project_directory)
    for path in ((project_directory / path).resolve() for path in filter(None, paths)):
        if work_tree not in path.parents or path == project_directory / SAMPLE_DIRECTORY:
            continue
        root = project_directory if project_directory in path.parents else work_tree
        file, name = root / ".gitignore", os.fsencode(path.relative_to(root).as_posix())
        pattern = b"/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", name)
        content = file.read_bytes() if file.exists() else b""
        if pattern not in content.splitlines():
            separator = b"\n" if content and not content.endswith(b"\n") else b""
            with file.open("ab") as stream:
                stream.write(separator + pattern + b"\n")


def attach_package(directory: Path) -> None:
    """Tell DVC what differs between machines: the package's path, and whether there is git."""
    code_path = _link_package(directory)
    config = Config(str(directory / ".dvc"))
    no_scm = not any((parent / ".git").exists() for parent in (directory, *directory.parents))
    attached_path = Path(config["remote"].get(CODE_REMOTE, {}).get("url", ""))
    if attached_path != directory / code_path or config["core"].get("no_scm", False) != no_scm:
        # DVC stores a RelPath relative to its configuration, which lets the project be moved.
        url = str(code_path) if code_path.is_absolute() else RelPath(directory / code_path)
        with config.edit("local") as local:
            local["core"]["no_scm"] = no_scm
            local["remote"][CODE_REMOTE] = {"url": url}


def _link_package(project_directory: Path) -> Path:
    """Return the path through which DVC hashes the package: relative to the project, or absolute.

    .dvcignore applies only inside the project, so a symbolic link there keeps __pycache__ out of
    dvc.lock.
    """
    if PACKAGE_DIRECTORY.parent.samefile(project_directory):
        return Path(PACKAGE_DIRECTORY.name)
    link = project_directory / _CODE_LINK
    if link.resolve() != PACKAGE_DIRECTORY.resolve():
        link.parent.mkdir(exist_ok=True)
        (link.parent / ".gitignore").write_text("*\n")
        remove_path(link)
        with suppress(OSError):
            link.symlink_to(PACKAGE_DIRECTORY, target_is_directory=True)
    if link.is_symlink():
        return _CODE_LINK
    # Without the privilege to link, the bytecode is hashed too, and must not grow during a run.
    compileall.compile_dir(PACKAGE_DIRECTORY, quiet=2)
    return PACKAGE_DIRECTORY


def is_pipeline_current(directory: Path) -> bool:
    """Return whether dvc.yaml has each of this version's stages, dependencies and outputs."""
    actual, expected = (_read_stages(root / "dvc.yaml") for root in (directory, _TEMPLATE))
    return all(
        path in actual.get(name, {}).get(kind, [])
        for name, stage in expected.items()
        for kind in ("deps", "outs")
        for path in stage[kind]
    )


def check_pipeline(directory: Path) -> None:
    if not is_pipeline_current(directory):
        raise UserError("dvc.yaml is from another version of plantflow. Run `plantflow prepare`.")


def update_pipeline(directory: Path) -> None:
    """Install this version's pipeline and any missing files, keeping those that it replaces."""
    outdated_names = () if is_pipeline_current(directory) else _PIPELINE_FILES
    for name in outdated_names:
        if (directory / name).exists():
            shutil.copyfile(directory / name, directory / f"{name}.old")
            log_message(f"Updated {name}; the earlier one is now {name}.old")
    missing_names = [name for name in PROJECT_FILES if not (directory / name).exists()]
    _copy_from_template(directory, (*outdated_names, *missing_names))


def _read_stages(file: Path) -> dict[str, Any]:
    stages = YAML(typ="safe").load(file)["stages"]
    return {name: stage.get("do", stage) for name, stage in stages.items()}


def _copy_from_template(directory: Path, names: tuple[str, ...]) -> None:
    for name in names:
        with write_atomically(directory / name) as temporary_path:
            shutil.copyfile(_TEMPLATE / name, temporary_path)


def _is_tracked_by_git(directory: Path) -> bool:
    """Return whether a repository around `directory` would track its files."""
    result = subprocess.run(["git", "check-ignore", "dvc.yaml"], cwd=directory, capture_output=True)
    return result.returncode == 1
