"""Print the reference of params.yaml: python docs/write_params.py > docs/params.md"""

import inspect
import json
import sys
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from plantflow.balancing.base import BALANCERS
from plantflow.evaluation.experiment import Experiment
from plantflow.features.backbone import SHORT_NAMES
from plantflow.features.base import EXTRACTORS
from plantflow.features.selection.base import SELECTORS
from plantflow.models.base import MODELS
from plantflow.models.classifiers.base import CLASSIFIERS
from plantflow.models.finetune_config import AugmentationConfig
from plantflow.models.lesions import LesionConfig
from plantflow.params import Params
from plantflow.preprocessing.base import STEPS
from plantflow.runtime.options import Method, Options

INTRODUCTION = """# params.yaml

This page is written from the schema by `docs/write_params.py`.

A method is spelt `name`, or `{name: {option: value}}`. `preprocess` maps names to lists of steps,
and `experiments` maps names to experiments. Names take letters, digits, `_` and `-`.
[Plug-ins](architecture.md#plug-ins) add methods of your own.

DVC reads `data.images`, `data.labels`, `data.groups`, `data.holdout`, `preprocess`, `experiments`
and each experiment's `preprocess` before plantflow does, so these must be there. If DVC says that
it cannot find one, `plantflow prepare` names any misspelling.
"""


def format_section(title: str, options: type[Options]) -> Iterator[str]:
    yield f"{title}\n\n{inspect.cleandoc(options.__doc__ or '')}\n"
    if not options.model_fields:
        return
    yield "| Key | Default | Meaning |\n| --- | --- | --- |"
    for name, field in options.model_fields.items():
        default = field.get_default(call_default_factory=True)
        default = default.name if isinstance(default, Method) else default
        text = "required" if field.is_required() else format_value(default)
        text = "see below" if isinstance(default, Options) else text
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        suffix = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        yield f"| `{field.alias or name}` | {text} | {field.description}{suffix} |"
    yield ""


def format_value(value: object) -> str:
    return json.dumps(to_jsonable_python(value)).replace('"', "")


def format_reference() -> Iterator[str]:
    yield INTRODUCTION
    for name, field in Params.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, Options):
            yield from format_section(f"## `{field.alias or name}`", field.annotation)
    yield from format_section("## An experiment", Experiment)
    for key, model in MODELS.builtin_classes.items():
        yield from format_section(f"### A `model` with `{key}`", model)
    yield from format_section("### `augment`", AugmentationConfig)
    yield from format_section("### `lesions`", LesionConfig)
    yield "## Networks\n\nA short name serves as `finetune` and as a feature extractor.\n"
    yield "| Short name | timm model | Input, px |\n| --- | --- | --- |"
    yield from (f"| `{name}` | `{full}` | {size} |" for name, (full, size) in SHORT_NAMES.items())
    for registry in (STEPS, EXTRACTORS, SELECTORS, BALANCERS, CLASSIFIERS):
        yield f"\n## {registry.kind.capitalize()}s\n"
        classes = dict(sorted(registry.builtin_classes.items()))
        for name, method_class in classes.items():
            if name == method_class.name:
                yield from format_section(f"### `{name}`", method_class)
        for name, method_class in classes.items():
            if name != method_class.name and name not in SHORT_NAMES:
                spec = {method_class.name: method_class.presets[name]}
                yield f"- `{name}` is `{format_value(spec)}`"


if __name__ == "__main__":
    text = "\n".join(format_reference()).replace("\n\n\n", "\n\n").strip()
    sys.stdout.buffer.write(text.encode() + b"\n")
