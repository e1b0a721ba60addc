"""The schema of params.yaml, assembled from the methods' options."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from plantflow.audit.flaws import AuditSettings
from plantflow.audit.limits import ValidationSettings
from plantflow.balancing.base import BALANCERS
from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.folds import SplitSettings
from plantflow.features.base import EXTRACTORS
from plantflow.features.selection.base import SELECTORS
from plantflow.images.settings import DataSettings
from plantflow.models.classifiers.base import CLASSIFIERS
from plantflow.preprocessing.base import STEPS, Chain
from plantflow.publishing.settings import PublishSettings
from plantflow.report.settings import ReportSettings
from plantflow.runtime.compute import ComputeSettings
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError, format_unknown_name
from plantflow.runtime.options import Options

PARAMS_FILE = Path("params.yaml")


def _validate_directory_names(entries: dict[str, Any]) -> dict[str, Any]:
    for name in entries:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
            raise ValueError(f"rename '{name}': use up to 64 letters, digits, '_' and '-'")
        if [other.lower() for other in entries].count(name.lower()) > 1:
            raise ValueError(f"rename '{name}': another name differs from it only in case")
    return entries


class Params(Options):
    data: DataSettings
    audit: AuditSettings = AuditSettings()
    limits: ValidationSettings = Field(ValidationSettings(), alias="validate")
    split: SplitSettings = SplitSettings()
    preprocess: Annotated[
        dict[str, Annotated[Chain, BeforeValidator(lambda steps: steps or ())]],
        AfterValidator(_validate_directory_names),
    ]
    experiments: Annotated[
        dict[str, Experiment], Field(min_length=1), AfterValidator(_validate_directory_names)
    ]
    report: ReportSettings = ReportSettings()
    publish: PublishSettings = PublishSettings()
    compute: ComputeSettings = ComputeSettings()

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        for name, experiment in self.experiments.items():
            if experiment.preprocess not in self.preprocess:
                message = format_unknown_name("chain", experiment.preprocess, self.preprocess)
                raise ValueError(f"experiments.{name}.preprocess: {message}")
        for name in self.report.explain:
            if name not in self.experiments:
                raise ValueError(
                    f"report.explain: {format_unknown_name('experiment', name, self.experiments)}"
                )
        return self

    def resolve_config(self) -> Self:
        """Return a copy with each network's weights downloaded and their checksums recorded."""
        experiments = {}
        for name, experiment in self.experiments.items():
            try:
                experiments[name] = experiment.resolve_config(self.data.size)
            except UserError as error:
                raise UserError(f"{PARAMS_FILE}: experiments.{name}: {error}") from None
        return self.model_copy(update={"experiments": experiments})


def load_project(directory: Path) -> tuple[ProjectContext, Params]:
    """Read a project's params.yaml with its plug-ins, and return it with the project's context."""
    with ProjectContext.create(directory).activate() as project:
        for registry in (STEPS, EXTRACTORS, SELECTORS, CLASSIFIERS, BALANCERS):
            registry.list_classes()  # rejects a plug-in that reuses a name
        params = load_params(project / PARAMS_FILE)
    return ProjectContext.create(directory, params.compute), params


def load_params(path: Path) -> Params:
    try:
        # The parser that DVC uses, so that both read the same values.
        return Params.model_validate(YAML(typ="safe").load(path.read_bytes()))
    except YAMLError as error:
        raise UserError(f"{path.name} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        raise UserError(f"{path.name}: {_format_validation_error(error)}") from None


def _format_validation_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    location = ".".join(str(part) for part in first_error["loc"])
    if first_error["type"] == "value_error":
        message = str(first_error["ctx"]["error"])
    elif first_error["type"] == "missing":
        message = "this key is required"
    elif (
        first_error["type"] == "literal_error" and "'" in first_error["ctx"]["expected"]
    ):  # string choices
        message = format_unknown_name(
            "value", first_error["input"], re.findall("'(.*?)'", first_error["ctx"]["expected"])
        )
    elif first_error["type"] == "tuple_type":
        message = f"write a list, such as [{first_error['input']}]"
    else:
        message = (
            f"{first_error['msg'].replace('Input should', 'must')}, not {first_error['input']!r}"
        )
    return f"{location}: {message}" if location else message
