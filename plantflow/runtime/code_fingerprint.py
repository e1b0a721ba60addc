"""Hashes of the code that a result depends on, for cache keys.

A hash covers some modules, all source code that they import however indirectly, and the versions
of the libraries that this code imports. Imports inside functions count. Comments, layout,
docstrings, the descriptions of options and imports for type checking do not.

Registries import their methods dynamically, so a hash covers only the methods that it is given.
"""

import ast
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path

from plantflow.runtime.files import hash_file
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.runtime.options import find_methods
from plantflow.runtime.plugin_loader import is_project_module, list_plugin_files

PACKAGE_DIRECTORY = Path(__file__).parents[1]

_TRAINING_PACKAGES = "preprocessing", "features", "models", "balancing"
_TRAINING_STAGES = "features", "synthesize", "train", "refit", "explain"
# These schedule, report or look things up, and change no result. A worker may lack the libraries.
_IGNORED_MODULES = {
    *("distributed", "filelock", "psutil", "rich"),
    *(
        f"plantflow.runtime.{name}"
        for name in (
            *("cluster", "code_fingerprint", "compute", "context", "cost", "devices", "errors"),
            *("gpu_check", "gpu_slots", "hub", "locks", "plugin_loader", "progress", "resources"),
        )
    ),
}
# The memo holds predictions, never scores.
_SCORING_MODULES = frozenset(["plantflow.tasks.intervals", "plantflow.tasks.multiclass_scores"])
# `metadata.packages_distributions` knows these too, but takes most of a second.
_DISTRIBUTION_NAMES = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "imblearn": "imbalanced-learn",
    "pywt": "pywavelets",
    "ruamel": "ruamel.yaml",
    "sklearn": "scikit-learn",
}


@dataclass(frozen=True)
class _SourceModule:
    file: Path
    digest: str
    imports: tuple[str, ...]


@dataclass(frozen=True)
class ImportClosure:
    modules: dict[str, _SourceModule]
    library_versions: dict[str, str]

    @property
    def files(self) -> list[Path]:
        return [module.file for module in self.modules.values()]

    def hash_sources(self) -> str:
        """Top-level names are left out, as that of a project's plug-ins differs between copies."""
        items = ((name.partition(".")[2], module.digest) for name, module in self.modules.items())
        return compute_fingerprint(sorted(items))


def compute_code_fingerprint(
    *module_names: str, methods: object = (), ignored: frozenset[str] = frozenset()
) -> str:
    """Hash the code of `module_names`, and that of every method nested in `methods`."""
    method_modules = {type(method).__module__ for method in find_methods(methods)}
    closure = find_import_closure(frozenset(method_modules.union(module_names)), ignored)
    return compute_fingerprint(closure.hash_sources(), closure.library_versions)


def compute_cache_key(module_name: str, *parts: object) -> str:
    """Return a memo key: a hash of `parts`, of the methods' code among them, and of a module."""
    names = [method.name for method in find_methods(parts)]
    code = compute_code_fingerprint(module_name, methods=parts, ignored=_SCORING_MODULES)
    return compute_fingerprint(parts, names, code)


def find_plugin_closure(*module_names: str) -> ImportClosure:
    """Return the plug-ins' own code, without plantflow's."""
    return find_import_closure(frozenset(module_names), frozenset(["plantflow"]))


def compute_package_fingerprint() -> str:
    """Hash all built-in code that can affect a fitted model."""
    return compute_code_fingerprint(*_list_training_modules())


def get_library_versions() -> dict[str, str]:
    return find_import_closure(frozenset(_list_training_modules())).library_versions


@cache
def find_import_closure(
    module_names: frozenset[str], ignored: frozenset[str] = frozenset()
) -> ImportClosure:
    """Follow imports through plantflow, the packages of `module_names` and editable packages."""
    source_packages = {"plantflow"} | {name.partition(".")[0] for name in module_names}
    modules: dict[str, _SourceModule] = {}
    versions, pending = {}, list(module_names)
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        is_ignored = {name, package} & (_IGNORED_MODULES | ignored)
        if name in modules or is_ignored or package in sys.stdlib_module_names:
            continue
        if package not in source_packages and (version := _get_library_version(package)):
            versions[package] = version
        elif module := _read_module(name):
            modules[name] = module
            pending += module.imports
    return ImportClosure(modules, dict(sorted(versions.items())))


def _list_training_modules() -> Iterable[str]:
    yield from (f"plantflow.stages.{stage}" for stage in _TRAINING_STAGES)
    for package in _TRAINING_PACKAGES:
        for file in (PACKAGE_DIRECTORY / package).rglob("*.py"):
            yield ".".join(file.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)


@cache
def _get_library_version(package: str) -> str | None:
    """Return the version without a build tag such as `+cu130`, or None if the code is editable."""
    try:
        distribution = metadata.distribution(_DISTRIBUTION_NAMES.get(package, package))
    except metadata.PackageNotFoundError:
        if not (names := metadata.packages_distributions().get(package)):
            return None
        distribution = metadata.distribution(names[0])
    is_editable = getattr(getattr(distribution.origin, "dir_info", None), "editable", False)
    return None if is_editable else distribution.version.partition("+")[0]


@cache
def _read_module(name: str) -> _SourceModule | None:
    """Return None if `name` has no source file, as for a class that is imported from a module."""
    package, *submodules = name.split(".")
    if not (spec := find_spec(package)):
        return None
    candidates = [Path(spec.origin)] if spec.origin and not submodules else []
    for directory in spec.submodule_search_locations or ():
        stem = Path(directory, *submodules)
        candidates += [stem / "__init__.py", stem.with_suffix(".py")] if submodules else []
    files = (file for file in candidates if file.suffix == ".py" and file.is_file())
    if not (file := next(files, None)):
        return None
    tree = _DocumentationRemover().visit(ast.parse(file.read_bytes()))
    own_package = name if file.name == "__init__.py" else name.rpartition(".")[0]
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), own_package)
            imports += [source, *(f"{source}.{alias.name}" for alias in node.names)]
    data_files = sorted(file.parent.glob("templates/*"))
    if is_project_module(name):
        data_files = [path for path in list_plugin_files(file.parent) if path.suffix != ".py"]
    digest = compute_fingerprint(ast.unparse(tree), list(map(hash_file, data_files)))
    return _SourceModule(file, digest, tuple(imports))


class _DocumentationRemover(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        return (
            node.orelse if ast.unparse(node.test) == "TYPE_CHECKING" else self.generic_visit(node)
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "Field":
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "description"]
        return self.generic_visit(node)
