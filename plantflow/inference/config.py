"""model.json: everything in an exported model but its arrays and graphs."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from plantflow.features.base import Extractor
from plantflow.features.onnx_extractor import OnnxExtractor
from plantflow.inference.plugin_requirements import PluginRequirement, check_requirements
from plantflow.models.classifiers.base import AnyClassifier
from plantflow.preprocessing.base import Chain
from plantflow.runtime.checksums import find_corrupt_files, read_manifest
from plantflow.runtime.errors import CorruptFileError, UserError
from plantflow.runtime.files import read_json, write_json
from plantflow.runtime.options import Options
from plantflow.runtime.registry import Registry

CONFIG_FILE = "model.json"
# Format 2 adds plug-ins, and replaces estimator.skops. It is written only if it has to be.
_LATEST_FORMAT = 2


class _ExportedExtractorRegistry(Registry[Extractor]):
    @cached_property
    def builtin_classes(self) -> dict[str, type[Extractor]]:
        return super().builtin_classes | {OnnxExtractor.name: OnnxExtractor}


_EXPORTED_EXTRACTORS = _ExportedExtractorRegistry("feature extractor", Extractor)


class ModelConfig(Options):
    format: int = 1
    classes: tuple[str, ...]
    size: int
    preprocess: Chain
    features: tuple[Annotated[Extractor, _EXPORTED_EXTRACTORS], ...]
    classifier: AnyClassifier | None = None
    plugins: tuple[PluginRequirement, ...] = ()
    temperature: float
    about: dict[str, Any]  # for readers; prediction uses none of it

    def add_plugins(self, plugins: Sequence[PluginRequirement]) -> ModelConfig:
        return self.model_copy(update={"plugins": tuple(plugins), "format": 2}) if plugins else self

    def save(self, model_directory: Path) -> None:
        content = self.model_dump(
            mode="json", exclude=None if self.plugins else {"classifier", "plugins"}
        )
        write_json(model_directory / CONFIG_FILE, content)


def read_model_config(model_directory: Path) -> ModelConfig:
    file = model_directory / CONFIG_FILE
    if not file.is_file():
        raise UserError(
            f"{model_directory} holds no {CONFIG_FILE}. Run `dvc repro` to create a model, or name "
            "the directory of one with --model."
        )
    try:
        content = read_json(file)
        if content["format"] > _LATEST_FORMAT:
            raise UserError(f"{model_directory} was exported by a newer plantflow. Upgrade it.")
        check_requirements(
            map(PluginRequirement.model_validate, content.get("plugins", ())), model_directory
        )
        return ModelConfig.model_validate(content)
    except ValueError, KeyError, TypeError:
        raise UserError(f"{file} is corrupt. Copy the model directory again.") from None


def verify_model(model_directory: Path) -> None:
    """Raise UserError if a binary file has changed since the export. Users may edit text files."""
    checksums = {
        name: checksum
        for name, checksum in read_manifest(model_directory).items()
        if name.endswith((".onnx", ".npz", ".skops"))
    }
    if corrupt_files := find_corrupt_files(model_directory, checksums):
        raise CorruptFileError(
            f"{corrupt_files[0]} is corrupt or missing. Copy the model again, or in its project, "
            "run `dvc repro`.",
            corrupt_files,
        )
