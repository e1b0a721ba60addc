"""Inferring classes from directory names, below any wrapper and split directories."""

from collections.abc import Collection, Sequence

from plantflow.images.labels import LabelRecord, map_canonical_names
from plantflow.images.table import normalize_text
from plantflow.runtime.errors import UserError, format_names

_SPLIT_BY_DIRECTORY = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def infer_split(path: str) -> str | None:
    """Return the split that a directory in `path` names, or None."""
    names = (name.casefold() for name in path.split("/")[:-1])
    return next((_SPLIT_BY_DIRECTORY[name] for name in names if name in _SPLIT_BY_DIRECTORY), None)


def infer_labels(paths: Sequence[str], known_classes: Collection[str] = ()) -> list[LabelRecord]:
    """Label each path with its directory at the first level that distinguishes the images.

    Deeper directories are ignored. One named in `known_classes` is never skipped as a wrapper.
    """
    directories = [[normalize_text(name) for name in path.split("/")[:-1]] for path in paths]
    known_names = {name.casefold() for name in known_classes}
    for _ in range(max(map(len, directories), default=0)):
        top_names = {names[0].casefold() for names in directories if names}
        split_names = top_names & _SPLIT_BY_DIRECTORY.keys()
        if split_names and split_names != top_names:
            raise UserError(
                f"The split directory {format_names(sorted(split_names))} is a sibling of "
                f"{format_names(sorted(top_names - split_names))}. "
                "Use either train, val and test directories or class directories at that level."
            )
        is_nested = sum(len(names) > 1 for names in directories) > len(directories) / 2
        if not (split_names or (len(top_names) == 1 and is_nested and not top_names & known_names)):
            break
        directories = [names[1:] for names in directories]
    canonical_names = map_canonical_names(names[0] for names in directories if names)
    return [
        LabelRecord(path, canonical_names[names[0]])
        if names
        else LabelRecord(
            path, None, status="no_label", reason="the file is not in a class directory"
        )
        for path, names in zip(paths, directories, strict=True)
    ]
