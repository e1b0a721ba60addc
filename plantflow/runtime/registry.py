"""Looking methods up by name, whether they are built in or come from a plug-in."""

import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from pydantic_core import core_schema

from plantflow.runtime import plugin_loader
from plantflow.runtime.errors import UserError, format_unknown_name
from plantflow.runtime.options import Method

# By module, then by class name, so that a notebook cell can define a class again.
_registered_classes: dict[str, dict[str, type[Method]]] = defaultdict(dict)


def register[C: type[Method]](method_class: C) -> C:
    """Make a step, extractor, selector, classifier or balancer available under its `name`."""
    if not (inspect.isclass(method_class) and issubclass(method_class, Method)):
        raise TypeError("register needs a subclass of Step, Extractor, Classifier or Balancer")
    if not isinstance(vars(method_class).get("name"), str):
        raise TypeError(f'{method_class.__name__} needs a name for params.yaml: name = "..."')
    if inspect.isabstract(method_class):
        missing_names = ", ".join(sorted(method_class.__abstractmethods__))
        raise TypeError(f"{method_class.__name__} must implement {missing_names}")
    _registered_classes[method_class.__module__][method_class.__qualname__] = method_class
    return method_class


def list_registered_classes() -> list[type[Method]]:
    """Return the classes that are imported, or in the active context's plug-ins, but no other's."""
    own_package = plugin_loader.load_plugins()
    return [
        method_class
        for module, classes in sorted(_registered_classes.items())
        if not plugin_loader.is_project_module(module) or module.startswith(f"{own_package}.")
        for method_class in classes.values()
    ]


class Registry[M: Method]:
    """The registered subclasses of `base`. The modules beside that of `base` hold the built-ins.

    As `Annotated` metadata of a pydantic field, it parses `name` and `{name: {option: value}}`.
    """

    def __init__(self, kind: str, base: type[Any]) -> None:
        self.kind, self.base = kind, base

    @cached_property
    def builtin_classes(self) -> dict[str, type[M]]:
        """By name and by preset name."""
        package = importlib.import_module(self.base.__module__.rpartition(".")[0])
        modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        names = [importlib.import_module(m.name).__name__ for m in modules if not m.ispkg]
        return self._index_classes(c for name in names for c in _registered_classes[name].values())

    def list_classes(self) -> dict[str, type[M]]:
        """Return the built-in classes and those of the active context's plug-ins, by name."""
        self.builtin_classes  # noqa: B018 (imports them)
        return self._index_classes(list_registered_classes())

    def parse(self, spec: Any) -> M:
        if isinstance(spec, self.base):
            return spec
        if isinstance(spec, str):
            spec = {spec: None}
        if not isinstance(spec, Mapping) or len(spec) != 1:
            raise ValueError(f"write one {self.kind} as name or {{name: {{option: value}}}}")
        ((name, options),) = spec.items()
        if not isinstance(options, Mapping | None):
            raise ValueError(f"write the options of '{name}' as {{option: value}}")
        # Plug-ins are loaded only for a name that needs one.
        classes = self.builtin_classes if name in self.builtin_classes else self.list_classes()
        if name not in classes:
            raise ValueError(format_unknown_name(self.kind, name, classes))
        method_class = classes[name]
        return method_class.model_validate(
            {**method_class.presets.get(name, {}), **(options or {})}
        )

    def _index_classes(self, classes: Iterable[Any]) -> dict[str, type[M]]:
        index: dict[str, type[M]] = {}
        for method_class in classes:
            if issubclass(method_class, self.base):
                for name in (method_class.name, *vars(method_class).get("presets", ())):
                    if index.setdefault(name, method_class) is not method_class:
                        sources = map(plugin_loader.describe_source, (index[name], method_class))
                        raise UserError(
                            f"The {self.kind} '{name}' is registered by both "
                            f"{' and '.join(sources)}. Change the plug-in's `name`."
                        )
        return index

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(lambda m: m.to_spec())
        return core_schema.no_info_plain_validator_function(self.parse, serialization=serializer)
