"""Formatting CSV, LaTeX and YAML, with user-supplied text escaped."""

import csv
import io
from collections.abc import Iterable

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def format_csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Return CSV text, with an apostrophe before each cell that would parse as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(_escape_formula, row) for row in (header, *rows)
    )
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `format_csv` prepended to `cell`, if any."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_PREFIXES) else cell


def escape_latex(text: str) -> str:
    # In braces, so that a leading [ or * cannot become an option of the line break before it.
    return "{" + " ".join(text.split()).translate(_LATEX_ESCAPES) + "}"


def format_yaml(settings: object) -> str:
    """Serialize `settings` as YAML, preserving the order of keys."""
    from ruamel.yaml import YAML

    yaml, text = YAML(typ="safe"), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(settings, text)
    return text.getvalue()
