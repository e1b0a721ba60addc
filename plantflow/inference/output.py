"""Writing diagnoses as CSV or Parquet, and heat maps as JPEG."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path

from plantflow.images.contact_sheets import encode_jpeg
from plantflow.inference.inputs import InputImage
from plantflow.inference.predictor import Diagnosis, Predictor
from plantflow.runtime.errors import UserError
from plantflow.runtime.files import write_atomically
from plantflow.runtime.progress import track_progress
from plantflow.runtime.text import format_csv

_COLUMNS = [field.name for field in fields(Diagnosis)]


def check_outputs(
    file: Path | None, heat_map_directory: Path | None, project_inputs: Mapping[Path, str]
) -> None:
    """Reject outputs that would overwrite a user's file, or become training data.

    `project_inputs` maps each input of a project to its key in params.yaml.
    """
    if file and (file.suffix.lower() not in (".csv", ".parquet") or file.is_dir()):
        raise UserError(f"--out {file}: name a file that ends in .csv or .parquet.")
    if file and (key := project_inputs.get(file.resolve())):
        raise UserError(f"--out {file} is the project's {key}. Name another file.")
    if file and file.exists() and not _is_replaceable(file):
        raise UserError(
            f"--out {file} exists, and is read-only or not a table that `predict` wrote. "
            "Name another file, or delete this one."
        )
    for path, key in project_inputs.items():
        if heat_map_directory and heat_map_directory.resolve().is_relative_to(path):
            raise UserError(
                f"--heat-maps {heat_map_directory} is inside the project's {key}, where the heat "
                "maps would be read as images. Name a directory outside it."
            )


def _is_replaceable(file: Path) -> bool:
    """Return whether `file` is writable, and is empty or has exactly the columns of a diagnosis."""
    if not (file.stat().st_mode & 0o222 and os.access(file, os.W_OK)):
        return False
    if not file.stat().st_size:
        return True
    if file.suffix.lower() == ".csv":
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            return stream.readline(1000).strip().split(",") == _COLUMNS
    import pyarrow.parquet as pq

    try:
        return pq.read_schema(file).names == _COLUMNS
    except ValueError:
        return False


def write_diagnoses(diagnoses: Sequence[Diagnosis], file: Path | None) -> None:
    """With no file, write CSV to standard output."""
    if file is None:
        sys.stdout.buffer.write(format_csv(_COLUMNS, map(astuple, diagnoses)).encode())
        return
    with write_atomically(file) as temporary_path:
        if file.suffix.lower() == ".csv":
            temporary_path.write_text(format_csv(_COLUMNS, map(astuple, diagnoses)), "utf-8")
            return
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = pa.schema(
            {n: pa.float64() if n == "confidence" else pa.string() for n in _COLUMNS}
        )
        table = pa.Table.from_pylist([asdict(diagnosis) for diagnosis in diagnoses], schema)
        pq.write_table(table, temporary_path)


def write_heat_maps(
    predictor: Predictor,
    images: Sequence[InputImage],
    diagnoses: Sequence[Diagnosis],
    output_directory: Path,
) -> None:
    """Write one JPEG per diagnosed image, numbered by its row in the table."""
    output_directory.mkdir(parents=True, exist_ok=True)
    pairs = track_progress(zip(images, diagnoses, strict=True), "Heat maps", len(images))
    for row_number, (image, diagnosis) in enumerate(pairs, 1):
        if diagnosis.status == "ok":
            file = output_directory / f"{row_number}-{Path(image.name).stem[:80]}-heat.jpg"
            file.write_bytes(encode_jpeg(predictor.heat_map(image)))
