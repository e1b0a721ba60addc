"""The plug-ins that an exported model needs for prediction.

A model carries a copy of the project's plug-in files that it needs, but never runs that copy unless
the caller names it. Loading a model from someone else therefore runs none of their code.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from plantflow.runtime.code_fingerprint import find_plugin_closure
from plantflow.runtime.context import PLUGIN_DIRECTORY, get_context
from plantflow.runtime.errors import UserError
from plantflow.runtime.options import Method, Options
from plantflow.runtime.plugin_loader import describe_source, is_plugin, list_plugin_files
from plantflow.runtime.registry import list_registered_classes


class PluginRequirement(Options):
    name: str
    source: str  # a file in `plugins`, or a distribution with its version
    code: str  # a hash of the plug-in's own code


def export_plugins(methods: Iterable[Method], model_directory: Path) -> list[PluginRequirement]:
    """Return the requirements of `methods`, and copy the project's files that they need."""
    plugin_classes = list(dict.fromkeys(type(m) for m in methods if is_plugin(type(m))))
    source_files = {
        file for each in plugin_classes for file in find_plugin_closure(each.__module__).files
    }
    directory = get_context().plugin_directory
    if directory and source_files.intersection(files := list_plugin_files(directory)):
        for file in files:
            if file in source_files or file.suffix != ".py":
                target = model_directory / PLUGIN_DIRECTORY / file.relative_to(directory)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
    return [
        PluginRequirement(
            name=c.name,
            source=describe_source(c),
            code=find_plugin_closure(c.__module__).hash_sources(),
        )
        for c in plugin_classes
    ]


def check_requirements(requirements: Iterable[PluginRequirement], model_directory: Path) -> None:
    """Raise UserError unless each plug-in is loaded, with the code that it was fitted with."""
    for requirement in requirements:
        classes = [each for each in list_registered_classes() if each.name == requirement.name]
        if any(
            find_plugin_closure(each.__module__).hash_sources() == requirement.code
            for each in classes
        ):
            continue
        problem = "has changed since the model was fitted" if classes else "is not loaded"
        remedy = f"Install {requirement.source}."
        if requirement.source.startswith(f"{PLUGIN_DIRECTORY}/"):
            remedy = (
                "The model has a copy. If you trust it, pass --plugins "
                f"{model_directory / PLUGIN_DIRECTORY} (in Python, `plugins=`)."
            )
        raise UserError(
            f"The model in {model_directory} needs the plug-in '{requirement.name}' from "
            f"{requirement.source}, which {problem}. {remedy}"
        )
