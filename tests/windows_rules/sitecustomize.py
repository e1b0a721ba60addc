"""Make `plantflow` commands on Linux fail where Windows would reject a rename or a deletion."""

import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path


def list_open_files():
    """The paths that this process has open or memory-mapped."""
    paths = [
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    ]
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            paths.append(str(descriptor.readlink()))
    return paths


def resolve_path(path, directory_descriptor):
    base = Path.cwd() if directory_descriptor == -1 else f"/proc/self/fd/{directory_descriptor}"
    path = Path(base, os.fsdecode(path))
    return path.parent.resolve() / path.name


def is_in_use(path):
    return any(file == str(path) or file.startswith(f"{path}/") for file in list_open_files())


def is_protected(path):
    """Whether Windows would refuse to delete or overwrite `path`."""
    if not path.exists(follow_symlinks=False):
        return False
    return not path.lstat().st_mode & stat.S_IWRITE or is_in_use(path)


def enforce_windows_rules(event, arguments):
    if event == "os.remove":
        path = resolve_path(*arguments)
        # filelock has separate code for Windows.
        is_rejected = path.suffix != ".lock" and is_protected(path)
    elif event == "os.rename":
        path, target = resolve_path(*arguments[::2]), resolve_path(*arguments[1::2])
        is_rejected = is_in_use(path) or is_protected(target) or target.is_dir()
    else:
        return
    if is_rejected:
        error = PermissionError(errno.EACCES, "[WinError 5] Access is denied", str(path))
        error.winerror = 5
        raise error


if any(Path(argument).name == "plantflow" for argument in sys.orig_argv[:2]):
    sys.addaudithook(enforce_windows_rules)
