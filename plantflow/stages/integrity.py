"""Recording the checksums of a stage's outputs, and verifying them before they are read.

DVC trusts its cache, and restores a corrupt file from there without noticing.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from plantflow.runtime.checksums import compute_checksums, find_corrupt_files
from plantflow.runtime.errors import CorruptFileError
from plantflow.runtime.files import read_json, write_json
from plantflow.stages import layout

type RelativePaths = Sequence[str | Path]


def list_stage_paths(
    stages: Mapping[str, Any], chain_names: Mapping[str, str], addresses: Iterable[str]
) -> dict[str, dict[str, list[str]]]:
    """Return the `deps` and `outs` of each address, from the `stages` of dvc.yaml.

    `chain_names` maps each experiment to its chain. Outputs with options are left out, because
    they persist and may hold users' files.
    """
    paths = {}
    for address in addresses:
        stage_name, _, key = address.partition("@")
        stage = stages[stage_name].get("do", stages[stage_name])
        metrics = [path for entry in stage.get("metrics", ()) for path in entry]
        paths[address] = {
            kind: [
                entry.replace("${key}", key).replace("${item.preprocess}", chain_names.get(key, ""))
                for entry in entries
                if isinstance(entry, str)
            ]
            for kind, entries in {"deps": stage["deps"], "outs": stage["outs"] + metrics}.items()
        }
    return paths


def record_checksums(project_directory: Path, address: str) -> None:
    if address == "configure":
        outputs = [layout.CONFIGURE.as_posix()]
    else:
        outputs = read_json(project_directory / layout.STAGE_PATHS)[address]["outs"]
    file = layout.get_checksum_file(address)
    checksums = compute_checksums(project_directory, set(outputs) - {file.as_posix()})
    write_json(project_directory / file, checksums)


def verify_configuration(project_directory: Path) -> None:
    _verify_stage(project_directory, "configure", [layout.CONFIGURE])


def verify_inputs(project_directory: Path, address: str) -> None:
    dependencies = read_json(project_directory / layout.STAGE_PATHS)[address]["deps"]
    verify_outputs(project_directory, dependencies)


def verify_outputs(project_directory: Path, paths: RelativePaths) -> None:
    """Raise CorruptFileError unless the outputs at or under `paths` are as they were written."""
    if not (file := project_directory / layout.STAGE_PATHS).exists():
        return
    _verify_stage(project_directory, "configure", [layout.STAGE_PATHS])
    for address, stage in read_json(file).items():
        if any(_is_under(output, paths) for output in stage["outs"]):
            _verify_stage(project_directory, address, paths)


def _verify_stage(project_directory: Path, address: str, paths: RelativePaths) -> None:
    checksum_file = project_directory / layout.get_checksum_file(address)
    try:
        checksums = read_json(checksum_file)
    except FileNotFoundError:  # DVC sees that, and runs the stage again
        return
    except ValueError:
        corrupt_files = [checksum_file]
    else:
        selected = {name: value for name, value in checksums.items() if _is_under(name, paths)}
        corrupt_files = find_corrupt_files(project_directory, selected)
    if corrupt_files:
        raise CorruptFileError(
            f"{corrupt_files[0]}, an output of the stage '{address}', is corrupt or missing. "
            "Run `dvc repro` to compute it again.",
            [*corrupt_files, checksum_file],  # the error may be in the recorded checksum
        )


def _is_under(name: str, paths: RelativePaths) -> bool:
    return any(map(Path(name).is_relative_to, paths))
