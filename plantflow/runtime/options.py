"""Base classes for the settings in params.yaml."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from plantflow.runtime.errors import format_unknown_name


class Options(BaseModel):
    """An immutable block of settings that rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and cls.model_config.get("extra") != "allow":
            valid_keys = cls.list_keys()
            for key in values:
                if key not in valid_keys:
                    raise ValueError(format_unknown_name("key", key, valid_keys))
        # A YAML key with nothing under it is null.
        return {} if values is None else values

    @classmethod
    def list_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


class Method(Options):
    """An algorithm that params.yaml can name, once `register` has decorated its class.

    Its pydantic fields are its options, and its docstring is its entry in the reference.

    Attributes:
        name: Its name in params.yaml.
        presets: Further names, each with the options that it sets.
    """

    name: ClassVar[str]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def to_spec(self) -> dict[str, Any]:
        """Return this method as params.yaml spells it, with all its options."""
        return {self.name: self.model_dump(mode="json")}


def find_methods(value: object) -> Iterator[Method]:
    """Yield every method in `value`, which may nest options, mappings, lists and tuples."""
    if isinstance(value, Method):
        yield value
    if isinstance(value, Options):
        value = dict(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from find_methods(item)
