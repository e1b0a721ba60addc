"""The directory of published runs: one dated directory each, and `latest`."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from plantflow.runtime.files import remove_path, remove_temporary_paths, rename_path

RECORD_FILE = "run.json"


def resolve_run_directory(path: Path) -> Path:
    """Follow `latest`, which is a link, or a file with a run's name where links are not allowed."""
    return path.with_name(path.read_text("utf-8").strip()) if path.is_file() else path.resolve()


class PublishedRuns:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.latest_link, self._next_link = directory / "latest", directory / ".latest.next"

    def find_latest(self) -> Path | None:
        """Return the run that `latest` names, or the newest if the link or its target has moved."""
        if (directory := resolve_run_directory(self.latest_link)).is_dir():
            return directory
        records = self.directory.glob(f"[!.]*/{RECORD_FILE}")
        newest = max(records, key=lambda file: file.stat().st_mtime_ns, default=None)
        return newest.parent.resolve() if newest else None

    def get_next_directory(self) -> Path:
        return self.directory / f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}"[:-3].replace(".", "-")

    def set_latest(self, run_directory: Path) -> None:
        remove_path(self._next_link)
        with suppress(OSError):
            self._next_link.symlink_to(run_directory.name, target_is_directory=True)
        if not self._next_link.is_symlink():
            self._next_link.write_text(run_directory.name + "\n", "utf-8")
        try:
            self._next_link.replace(self.latest_link)
        except PermissionError:
            if self.latest_link.is_symlink():  # Windows cannot rename over a link to a directory
                remove_path(self.latest_link)
            rename_path(self._next_link, self.latest_link)

    def remove_oldest(self, keep_count: int) -> None:
        """Keep the newest `keep_count` runs, the latest, and any that the user has renamed."""
        runs = sorted(
            p for p in self.directory.iterdir() if re.fullmatch(r"[\d-]{10}T[\d-]{10}", p.name)
        )
        latest = self.find_latest()
        for run in runs[:-keep_count]:
            if not (latest and run.samefile(latest)):
                rename_path(run, run.with_name(f".{run.name}.removed.tmp"))
        remove_temporary_paths(self.directory / "*")
