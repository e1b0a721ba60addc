"""Listing each image file with its class and group, without opening any image."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from plantflow.images.decode import SUFFIXES
from plantflow.images.labels import LabelRecord, read_groups, read_labels
from plantflow.images.layout import infer_labels, infer_split
from plantflow.images.manifest import AUTOMATIC_GROUP_PREFIX
from plantflow.images.scan import MAX_FILE_GB, DirectorySource, escape_path, get_suffix, open_source
from plantflow.images.settings import DataSettings
from plantflow.images.table import TABLE_SUFFIXES, TableFile
from plantflow.runtime.errors import UserError, format_names, format_unknown_name

_UNSUPPORTED_SUFFIXES = {
    *(".gif", ".jxl", ".jp2", ".psd", ".ppm", ".pgm", ".tga"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".raw"),
}


@dataclass(frozen=True, eq=False)
class FileListing:
    table: pd.DataFrame  # one row per image file, and per label table row that matches no file
    sources: dict[str, DirectorySource]

    @property
    def other_files(self) -> list[str]:
        known_suffixes = SUFFIXES | _UNSUPPORTED_SUFFIXES | TABLE_SUFFIXES
        paths = (path for source in self.sources.values() for path in source.paths)
        return [escape_path(path) for path in paths if get_suffix(path) not in known_suffixes]


def list_images(data: DataSettings) -> FileListing:
    """List and label the files of `data.images` and `data.holdout`."""
    sources = {"images": open_source(Path(data.images))}
    records = {"images": _label_source(sources["images"], data.labels, data, ())}
    classes = {record.label for record in records["images"] if record.label}
    if data.holdout:
        sources["holdout"] = open_source(Path(data.holdout))
        canonical_names = {name.casefold(): name for name in classes}
        records["holdout"] = [
            replace(record, label=canonical_names.get(record.label.casefold(), record.label))
            if record.label
            else record
            for record in _label_source(sources["holdout"], None, data, classes)
        ]
    table = pd.DataFrame(
        [
            {"source": source, **vars(record), "path": escape_path(record.path)}
            | {
                "label": record.label and escape_path(record.label),
                "part": infer_split(record.path),
            }
            for source, source_records in records.items()
            for record in source_records
        ],
        dtype="str",
    )
    raw_paths = [record.path for source_records in records.values() for record in source_records]
    table["file"] = pd.Series(raw_paths, dtype=object)
    return FileListing(_apply_user_groups(_rename_classes(table, data.classes), data), sources)


def _label_source(
    source: DirectorySource,
    table_path: str | None,
    data: DataSettings,
    known_classes: Collection[str],
) -> list[LabelRecord]:
    paths = source.image_paths
    if not paths:
        raise UserError(
            f"{source.root} contains no images. Supported: {', '.join(sorted(SUFFIXES))}."
        )
    unsupported = [
        LabelRecord(path, None, None, "unsupported", "convert the file to JPEG, PNG or TIFF")
        for path in source.paths
        if get_suffix(path) in _UNSUPPORTED_SUFFIXES
    ]
    if table_path:
        return read_labels(paths, TableFile.from_path(Path(table_path)), data) + unsupported
    inferred_records = infer_labels(paths, known_classes)
    table_paths = [path for path in source.paths if get_suffix(path) in TABLE_SUFFIXES]
    has_class_directories = len({record.label for record in inferred_records} - {None}) > 1
    if table_paths and (data.label_column or data.group_column or not has_class_directories):
        if len(table_paths) > 1:
            raise UserError(
                f"{source.root} contains the tables {format_names(table_paths)}. "
                "Set data.labels (--labels) to the label table."
            )
        if source.get_size(table_paths[0]) > MAX_FILE_GB * 1e9:
            raise UserError(
                f"The label table {source.root / table_paths[0]} exceeds {MAX_FILE_GB} GB."
            )
        table_file = TableFile(source.root / table_paths[0], source.read_bytes(table_paths[0]))
        return read_labels(paths, table_file, data) + unsupported
    if not known_classes and (data.label_column or data.group_column):
        raise UserError("data.label_column and data.group_column require a table in data.labels.")
    return inferred_records + unsupported


def _rename_classes(manifest: pd.DataFrame, rules: dict[str, str | None]) -> pd.DataFrame:
    """Apply `data.classes`. An exact name takes precedence, then the first matching pattern."""
    class_names = sorted(manifest.label.dropna().unique())
    for rule in rules:
        if rule not in class_names and not any(fnmatchcase(name, rule) for name in class_names):
            raise UserError(f"data.classes: {format_unknown_name('class', rule, class_names)}")
    new_names = {
        name: rules.get(
            name, next((rules[pattern] for pattern in rules if fnmatchcase(name, pattern)), name)
        )
        for name in class_names
    }
    labels = manifest.label.map(new_names).astype("str")
    is_excluded = manifest.label.notna() & labels.isna()
    manifest = manifest.assign(label=labels.fillna(manifest.label))
    manifest.loc[is_excluded, ["status", "reason"]] = "left_out", "data.classes excludes this class"
    return manifest


def _apply_user_groups(manifest: pd.DataFrame, data: DataSettings) -> pd.DataFrame:
    """Apply `data.group_pattern` and `data.groups`.

    The added column `settled` is true where the user specified an image's group, or no group.
    """
    has_file = manifest.status != "no_photo"
    is_main_source = (manifest.source == "images") & has_file
    if data.group_pattern:
        pattern = re.compile(data.group_pattern)
        matches = (pattern.search(path) for path in manifest.path[has_file])
        captures = [
            match and "-".join(filter(None, match.groups() or [match[0]])) for match in matches
        ]
        groups = pd.Series(captures, manifest.index[has_file], "str").replace("", None)
        manifest = manifest.assign(pattern_group=groups, group=manifest.group.fillna(groups))
        if manifest.pattern_group[is_main_source].isna().all():
            example = manifest.path.iloc[0]
            raise UserError(f"data.group_pattern matches no image path, such as '{example}'.")
    manifest = manifest.assign(settled=manifest.group.notna())
    if data.groups:
        corrections = read_groups(
            manifest.path[is_main_source].tolist(), TableFile.from_path(Path(data.groups))
        )
        groups = manifest.path.map(corrections).astype("str")
        # What plantflow itself wrote to groups.csv must not replace an id that was given later.
        is_unedited = groups.isna() | groups.str.fullmatch(AUTOMATIC_GROUP_PREFIX + "[0-9a-f]{12}")
        is_listed = is_main_source & manifest.path.isin(corrections)
        is_applied = is_listed & ~(is_unedited & manifest.settled)
        manifest.loc[is_applied, "group"] = groups[is_applied]
        manifest.loc[is_listed, "settled"] = True
    return manifest
