"""Parsing CSV files and workbooks, with every cell as a string."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from plantflow.runtime.errors import UserError, format_names, format_unknown_name
from plantflow.runtime.text import unescape_formula

_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}
TABLE_SUFFIXES = _WORKBOOK_SUFFIXES | {".csv", ".tsv"}
_MAX_HEADER_LINE = 50


@dataclass(frozen=True)
class TableFile:
    path: Path
    content: bytes

    @classmethod
    def from_path(cls, path: Path) -> TableFile:
        return cls(path, path.read_bytes())


@dataclass(frozen=True)
class Table:
    path: Path
    line_numbers: list[int]
    columns: dict[str, list[str]]  # keyed by `normalize_header`
    headers: dict[str, str]

    def get_column_key(self, header: str, option_name: str) -> str:
        if normalize_header(header) not in self.columns:
            message = format_unknown_name("column", header, self.headers.values())
            raise UserError(f"{self.path}: {option_name}: {message}")
        return normalize_header(header)


def normalize_text(text: str) -> str:
    """Strip whitespace and zero-width characters from both ends, and normalize to NFC."""
    return unicodedata.normalize("NFC", text.strip().strip("\ufeff\u200b\0").strip())


def normalize_header(header: str) -> str:
    return re.sub(r"[\s_-]+", "", normalize_text(header).casefold())


def read_table(file: TableFile, known_headers: Collection[str]) -> Table:
    """Parse the table whose header row has one of `known_headers`, skipping any rows above it."""
    known_keys = {normalize_header(header) for header in known_headers}
    path = file.path
    candidates = (
        _parse_workbook if path.suffix.lower() in _WORKBOOK_SUFFIXES else _parse_delimited
    )(path, file.content)
    tables = [table for rows in candidates if (table := _find_table(path, rows, known_keys))]
    if not tables:
        raise UserError(
            f"{path}: found no header row. Name the columns, such as 'path' and 'label', above "
            "the first data row, or set data.label_column to the header of the class column."
        )
    if len(tables) > 1 and path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise UserError(f"{path}: several sheets contain labels. Keep one, or merge them.")
    return max(tables, key=lambda table: len(table.columns))


def _parse_delimited(path: Path, content: bytes) -> list[list[list[str]]]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from None
    try:
        return [
            list(
                csv.reader(
                    io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
                )
            )
            for delimiter in ",;\t|"
        ]
    except csv.Error as error:
        raise UserError(f"{path}: {error}. Check for an unclosed quote.") from None


def _parse_workbook(path: Path, content: bytes) -> list[list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in workbook.sheet_names
        ]
    except CalamineError as error:
        raise UserError(f"{path} is not a valid workbook ({error}). Save it again.") from None
    return [[[str(cell) for cell in row] for row in sheet] for sheet in sheets]


def _normalize_cell(cell: str) -> str:
    """Normalize `cell`, including the "7.0" that spreadsheets and pandas write for 7."""
    text = unescape_formula(normalize_text(cell))
    return text[:-2] if re.fullmatch(r"\d+\.0", text) else text


def _find_table(path: Path, rows: list[list[str]], known_keys: set[str]) -> Table | None:
    for line_number, header_row in enumerate(rows[:_MAX_HEADER_LINE], 1):
        keys = [normalize_header(header) for header in header_row]
        if sum(map(bool, keys)) > 1 and known_keys.intersection(keys):
            return _build_table(path, header_row, line_number, rows[line_number:])
    return None


def _build_table(
    path: Path, header_row: list[str], header_line_number: int, rows: list[list[str]]
) -> Table:
    keys = [normalize_header(header) for header in header_row]
    if duplicate_keys := {key for key in keys if key and keys.count(key) > 1}:
        raise UserError(
            f"{path}: two columns are named {format_names(duplicate_keys)}. Rename one."
        )
    body = {}
    for line_number, row in enumerate(rows, header_line_number + 1):
        cells = [_normalize_cell(cell) for cell in row] + [""] * (len(header_row) - len(row))
        if any(cells[len(header_row) :]):
            raise UserError(
                f"{path}, row {line_number}: more cells than the header has. "
                "Quote any value that contains the delimiter."
            )
        if any(cells) and row != header_row:
            body[line_number] = cells
    return Table(
        path,
        line_numbers=list(body),
        columns={
            key: [row[index] for row in body.values()] for index, key in enumerate(keys) if key
        },
        headers={
            key: _normalize_cell(header)
            for key, header in zip(keys, header_row, strict=True)
            if key
        },
    )
