"""Assigning each image file its class and group from a label table."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

from plantflow.images.decode import SUFFIXES
from plantflow.images.settings import DataSettings
from plantflow.images.table import Table, TableFile, normalize_header, normalize_text, read_table
from plantflow.runtime.errors import UserError, format_names

_PATH_HEADERS = (
    *("path", "file", "file name", "file path", "id", "name", "picture", "img"),
    *(f"{word} {kind}" for word in ("image", "photo") for kind in ("", "id", "name", "path")),
)
_LABEL_HEADERS = ("label", "labels", "class", "class name", "category", "diagnosis", "disease")
_GROUP_HEADERS = ("group", "group id", "leaf", "leaf id", "plant id", "plot", "plot id")
_TRUE_VALUES = {"1", "1,0", "true", "yes", "x"}
_FALSE_VALUES = {"0", "0,0", "false", "no", ""}


@dataclass(frozen=True)
class LabelRecord:
    path: str
    label: str | None
    group: str | None = None
    status: str = "ok"
    reason: str | None = None


def read_labels(paths: Sequence[str], source: TableFile, data: DataSettings) -> list[LabelRecord]:
    """Return one record per item of `paths`, then one per table row that matches no image."""
    configured_headers = [header for header in (data.label_column, data.group_column) if header]
    file = source.path
    table = read_table(source, [*_PATH_HEADERS, *_LABEL_HEADERS, *configured_headers])
    path_index = _PathIndex(paths)
    path_key = _find_path_column(table, path_index)
    group_key = _find_column(table, data.group_column, "data.group_column", _GROUP_HEADERS)
    labels = _extract_labels(table, data.label_column, excluded_keys={path_key, group_key})
    groups = table.columns[group_key] if group_key else [""] * len(labels)
    canonical_labels, canonical_groups = map_canonical_names(labels), map_canonical_names(groups)

    records: dict[str, tuple[int, LabelRecord]] = {}
    unmatched_records = []
    rows = zip(table.line_numbers, table.columns[path_key], labels, groups, strict=True)
    for line_number, name, raw_label, raw_group in rows:
        label, group = canonical_labels[raw_label] or None, canonical_groups[raw_group] or None
        match path_index.find_paths(name):
            case []:
                reason = f"row {line_number} of {file.name} matches no image file"
                unmatched_records.append(LabelRecord(name, label, group, "no_photo", reason))
            case [path] if label:
                record = LabelRecord(path, label, group)
                first_line_number, first_record = records.setdefault(path, (line_number, record))
                if first_record != record:
                    raise UserError(
                        f"{file}: rows {first_line_number} and {line_number} give '{path}' "
                        "different classes or groups. Remove one of the rows."
                    )
            case [_, _, *_] as candidates:
                raise UserError(
                    f"{file}, row {line_number}: '{name}' matches {format_names(candidates)}. "
                    "Use the full path."
                )
    reason = f"{file.name} has no class for this image"
    return [
        records[path][1] if path in records else LabelRecord(path, None, None, "no_label", reason)
        for path in paths
    ] + unmatched_records


def read_groups(paths: Sequence[str], source: TableFile) -> dict[str, str | None]:
    """Map each path that the table lists to its group, or to None if the cell is empty."""
    table, path_index = read_table(source, _GROUP_HEADERS), _PathIndex(paths)
    key = _find_column(table, None, "data.groups", _GROUP_HEADERS)
    assert key, "read_table accepts only a header with a group column"
    canonical_names = map_canonical_names(table.columns[key])
    names = table.columns[_find_path_column(table, path_index)]
    groups: dict[str, str | None] = {}
    unmatched_groups = defaultdict(set)
    for name, cell in zip(names, table.columns[key], strict=True):
        group = canonical_names[cell] or None
        groups |= dict.fromkeys(matching_paths := path_index.find_paths(name), group)
        if not matching_paths:
            unmatched_groups[PureWindowsPath(name).name].add(group)
    # An image that has moved to another directory is found by its file name, if that is unique.
    for file_name, candidate_groups in unmatched_groups.items():
        unlisted_paths = [path for path in path_index.find_paths(file_name) if path not in groups]
        if len(unlisted_paths) == len(candidate_groups) == 1:
            groups[unlisted_paths[0]] = candidate_groups.pop()
    return groups


class _PathIndex:
    """Finds images by a path or its trailing components, with or without the extension."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = set(paths)
        self._by_stem = defaultdict(list)
        for path in paths:
            parts, suffix = self._split_path(path)
            self._by_stem[parts[-1]].append((path, parts, suffix))

    @staticmethod
    def _split_path(name: str) -> tuple[list[str], str]:
        name = normalize_text(name).casefold().replace("\\", "/")
        stem, dot, extension = name.rpartition(".")
        stem, suffix = (stem, dot + extension) if dot + extension in SUFFIXES else (name, "")
        return [part for part in stem.split("/") if part not in ("", ".")] or [""], suffix

    def find_paths(self, name: str) -> list[str]:
        if name in self._paths:
            return [name]
        parts, suffix = self._split_path(name)
        paths_by_rank = defaultdict(list)
        for path, candidate_parts, candidate_suffix in self._by_stem.get(parts[-1], []):
            common_length = min(len(parts), len(candidate_parts))
            if parts[-common_length:] == candidate_parts[-common_length:]:
                rank = common_length, parts == candidate_parts, suffix == candidate_suffix
                paths_by_rank[rank].append(path)
        return paths_by_rank[max(paths_by_rank)] if paths_by_rank else []


def _find_path_column(table: Table, path_index: _PathIndex) -> str:
    """Return the key of the column that matches the most images, preferring `_PATH_HEADERS`."""
    preferred_keys = {normalize_header(header) for header in _PATH_HEADERS}
    for keys in (preferred_keys.intersection(table.columns), table.columns):
        match_counts = {
            key: sum(bool(path_index.find_paths(name)) for name in set(table.columns[key]))
            for key in keys
        }
        best_keys = [
            key for key, count in match_counts.items() if 0 < count == max(match_counts.values())
        ]
        if best_keys:
            return max(sorted(best_keys), key=lambda key: sum(map(len, table.columns[key])))
    raise UserError(
        f"{table.path}: no column matches any image path. "
        "Check that data.images is the directory that this table describes."
    )


def _find_column(
    table: Table, configured_header: str | None, option_name: str, default_headers: Iterable[str]
) -> str | None:
    if configured_header:
        return table.get_column_key(configured_header, option_name)
    matching_keys = [key for key in map(normalize_header, default_headers) if key in table.columns]
    if len(matching_keys) > 1:
        headers = format_names(table.headers[key] for key in matching_keys)
        raise UserError(
            f"{table.path} has the columns {headers}. Set {option_name} to one of them."
        )
    return matching_keys[0] if matching_keys else None


def _extract_labels(
    table: Table, configured_header: str | None, excluded_keys: set[str | None]
) -> list[str]:
    if key := _find_column(table, configured_header, "data.label_column", _LABEL_HEADERS):
        return table.columns[key]
    other_columns = {
        table.headers[key]: cells
        for key, cells in table.columns.items()
        if key not in excluded_keys
    }
    if len(other_columns) == 1:
        return next(iter(other_columns.values()))
    values = {cell.casefold() for cells in other_columns.values() for cell in cells}
    if not other_columns or not values <= _TRUE_VALUES | _FALSE_VALUES:
        raise UserError(
            f"{table.path}: the class column is ambiguous. Set data.label_column "
            f"(--label-column) to one of {format_names(table.headers.values(), limit=20)}."
        )
    labels = []
    for row, line_number in enumerate(table.line_numbers):
        true_headers = [
            header
            for header, cells in other_columns.items()
            if cells[row].casefold() in _TRUE_VALUES
        ]
        if len(true_headers) > 1:
            raise UserError(
                f"{table.path}, row {line_number}: both {format_names(true_headers)} are true, "
                "but an image has one class. Keep one, or add a class column and set "
                "data.label_column."
            )
        labels.append(true_headers[0] if true_headers else "")
    return labels


def map_canonical_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to its most frequent case variant, such as 'Rust' to 'rust'."""
    counts = Counter(names)
    keys = {name: unicodedata.normalize("NFKC", name).casefold() for name in counts}
    most_frequent = {
        keys[name]: name for name in sorted(counts, key=lambda name: (counts[name], name))
    }
    return {name: most_frequent[key] for name, key in keys.items()}
