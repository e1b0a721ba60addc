"""Importing plug-ins: the files in a project's `plugins` directory, and installed packages."""

import importlib
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import NoReturn

from plantflow.runtime.context import PLUGIN_DIRECTORY, get_context
from plantflow.runtime.errors import UserError, get_first_line
from plantflow.runtime.files import hash_file
from plantflow.runtime.fingerprint import compute_fingerprint

ENTRY_POINT_GROUP = "plantflow.plugins"

_PACKAGE_PREFIX = "_plantflow_plugins_"
_import_lock = threading.RLock()


class _UncachedLoader(SourceFileLoader):
    """Python's bytecode cache misses an edit that keeps a file's size within the same second."""

    def path_stats(self, path: str) -> NoReturn:
        raise OSError


def load_plugins() -> str | None:
    """Import all plug-ins of the active context, and return the package of the project's own.

    The package is named by the directory and its content. Two projects, or two versions of one
    file, therefore never share a class, and a Dask worker arrives at the same name.
    """
    _load_installed_plugins()
    directory = get_context().plugin_directory
    if not (directory and (files := list_plugin_files(directory))):
        return None
    content = [(file.relative_to(directory), hash_file(file)) for file in files]
    package = _PACKAGE_PREFIX + compute_fingerprint(directory, content)
    with _import_lock:
        if package not in sys.modules:
            spec = ModuleSpec(package, None, is_package=True)
            spec.submodule_search_locations = [str(directory)]
            sys.modules[package] = module_from_spec(spec)
            finder = FileFinder(str(directory), (_UncachedLoader, [".py"]))
            sys.path_importer_cache[str(directory)] = finder
        for file in files:
            if file.parent == directory and file.suffix == ".py":
                with _report_import_error(f"{PLUGIN_DIRECTORY}/{file.name}", file):
                    if "." in file.stem:
                        raise ImportError("the name of a Python file must have no other dot")
                    importlib.import_module(f"{package}.{file.stem}")
    return package


def list_plugin_files(directory: Path) -> list[Path]:
    """Return the code and data files under `directory`, without hidden files and bytecode."""
    return sorted(
        file
        for file in directory.rglob("*")
        if file.is_file()
        and not any(p.startswith((".", "__pycache__")) for p in file.relative_to(directory).parts)
    )


@cache
def list_entry_points() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.value)


def is_project_module(module_name: str) -> bool:
    return module_name.startswith(_PACKAGE_PREFIX)


def is_plugin(method_class: type) -> bool:
    return method_class.__module__.partition(".")[0] != "plantflow"


def describe_source(method_class: type) -> str:
    """Return the project file, or the installed distribution, that defines a class."""
    package, _, submodule = method_class.__module__.partition(".")
    if is_project_module(package):
        return f"{PLUGIN_DIRECTORY}/{submodule.replace('.', '/')}.py"
    for entry in list_entry_points():
        if entry.dist and entry.module.partition(".")[0] == package:
            return f"{entry.dist.name}=={entry.dist.version}"
    return package


def _load_installed_plugins() -> None:
    for entry in list_entry_points():
        with _report_import_error(entry.value):
            entry.load()


@contextmanager
def _report_import_error(source: str, file: Path | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a module can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise UserError(
            f"The plug-in {source}{''.join(lines[-1:])} cannot be imported "
            f"({type(error).__name__}: {get_first_line(error)}). Correct it or remove it."
        ) from None
