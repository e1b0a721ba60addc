"""Listing and reading the files of a directory or a zip archive, without extracting it."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from plantflow.images.decode import SUFFIXES
from plantflow.runtime.errors import UserError

MAX_FILES = 2_000_000
MAX_FILE_GB = 1
MAX_ARCHIVE_GB = 2000

_SYSTEM_FILE_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def is_system_file(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILE_NAMES


def get_suffix(path: str) -> str:
    return "." + path.rpartition("/")[2].partition(".")[2].rpartition(".")[2].lower()


def escape_path(path: str) -> str:
    """Return `path` as valid Unicode, with backslash escapes for bytes that are not UTF-8."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


class DirectorySource:
    """A directory's files. `paths` is sorted, relative to `root`, and uses forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.paths = sorted(islice(self._list_paths(), MAX_FILES + 1))
        if len(self.paths) > MAX_FILES:
            raise UserError(f"{root} has more than {MAX_FILES:,} files. Use a smaller directory.")

    @property
    def image_paths(self) -> list[str]:
        return [path for path in self.paths if get_suffix(path) in SUFFIXES]

    def get_size(self, path: str) -> int:
        return (self.root / path).stat().st_size

    def read_bytes(self, path: str) -> bytes:
        return (self.root / path).read_bytes()

    def _list_paths(self, prefix: str = "") -> Iterator[str]:
        with os.scandir(self.root / prefix) as listing:
            entries = [entry for entry in listing if not is_system_file(entry.name)]
        for entry in entries:
            if entry.is_dir() and entry.is_symlink():
                raise UserError(
                    f"{entry.path} is a symbolic link to a directory, where DVC cannot detect new "
                    "images. Replace it with the directory, or link each file."
                )
            if entry.is_dir():
                yield from self._list_paths(f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


class ArchiveSource(DirectorySource):
    def __init__(self, root: Path) -> None:
        try:
            self._archive = zipfile.ZipFile(root, metadata_encoding="utf-8")
        except zipfile.BadZipFile:
            raise UserError(f"{root} is neither a directory nor a valid zip archive.") from None
        except UnicodeDecodeError:
            raise UserError(f"{root} has non-UTF-8 file names. Extract it first.") from None
        if sum(member.file_size for member in self._archive.infolist()) > MAX_ARCHIVE_GB * 1e9:
            raise UserError(
                f"{root} has more than {MAX_ARCHIVE_GB} GB of content. Extract a subset."
            )
        self._members: dict[str, zipfile.ZipInfo] = {}
        super().__init__(root)

    def get_size(self, path: str) -> int:
        return self._members[path].file_size

    def read_bytes(self, path: str) -> bytes:
        try:
            with self._archive.open(self._members[path]) as file:
                return file.read(self.get_size(path) + 1)  # bounded by the header's declared size
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise UserError(f"{self.root} is corrupt at {path} ({error}). Copy it again.") from None
        except RuntimeError as error:  # encryption, or an unsupported compression method
            raise UserError(f"{self.root} cannot be read ({error}). Extract it first.") from None

    def _list_paths(self, prefix: str = "") -> Iterator[str]:
        for member in self._archive.infolist():
            name = member.filename.replace("\\", "/")
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts or str(path) in self._members:
                raise UserError(
                    f"{self.root}: '{name}' points outside the archive or is a duplicate entry. "
                    "Recreate the archive."
                )
            if not name.endswith("/") and not any(map(is_system_file, path.parts)):
                self._members[str(path)] = member
                yield str(path)


def open_source(root: Path) -> DirectorySource:
    return DirectorySource(root) if root.is_dir() else ArchiveSource(root)
