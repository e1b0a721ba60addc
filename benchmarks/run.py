"""Run plantflow and its peers side by side, and time every interface, into one Parquet table.

python benchmarks/run.py DATA WORK [--part PART] [--photos NAME] [--only STUDY_OR_PEER] [--brief]

DATA holds the collections that docs/benchmarks.md lists. WORK receives the projects, the peers'
cached folds and results.parquet, where a new measurement replaces its row. Use an idle machine.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import side_by_side
from image_collections import COLLECTION_NAMES, prepare_collection
from interfaces import measure_interfaces
from measure import ImageCollection, measure_command

from plantflow.runtime.files import write_atomically
from plantflow.runtime.resources import count_cores

STUDIES, PEERS = ("quick", "default", "best"), ("AutoGluon", "timm")
# For each part: its collections, and the studies or peers that run on each.
PLAN = {
    "studies": (("beans", "coffee", "potato"), STUDIES),
    "peers": (("beans", "coffee"), PEERS),
    "interfaces": (("fruit-small", "potato"), ("quick",)),
    "growth": (("potato", "potato-tenfold"), ("quick", "default")),
}
ROW_KEY = ["part", "photos", "what", "through", "folds_scored"]


def run_part(
    part: str, collection: ImageCollection, names: list[str], work_directory: Path, brief: bool
) -> Iterator[dict]:
    if part == "studies":
        yield from side_by_side.measure_studies(collection, names, work_directory)
    elif part == "peers":
        yield from side_by_side.measure_peers(collection, names, work_directory, brief)
    for study in names if part == "interfaces" else ():
        yield from measure_interfaces(collection, study, work_directory / "interfaces")
    for study in names if part == "growth" else ():
        cost = measure_command(
            "dvc", "repro", cwd=collection.create_project(study, work_directory / "growth")
        )
        yield {"what": study, "through": "dvc repro", **cost}


def record_row(row: dict, file: Path) -> None:
    cells = (
        f"{key}={value:.4g}" if isinstance(value, float) else value for key, value in row.items()
    )
    print(*cells, flush=True)
    previous_rows = pd.read_parquet(file) if file.exists() else pd.DataFrame(columns=ROW_KEY)
    table = pd.DataFrame([*previous_rows.to_dict("records"), row])
    table = table.reindex(columns=list(dict.fromkeys([*ROW_KEY, *table])))
    with write_atomically(file) as temporary_path:
        table.drop_duplicates(ROW_KEY, keep="last").to_parquet(temporary_path, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for argument in ("data", "work"):
        parser.add_argument(argument, type=lambda path: Path(path).resolve())
    parser.add_argument("--part", nargs="+", choices=PLAN, default=PLAN)
    parser.add_argument("--photos", nargs="+", choices=COLLECTION_NAMES, default=COLLECTION_NAMES)
    parser.add_argument("--only", nargs="+", choices=STUDIES + PEERS, default=STUDIES + PEERS)
    parser.add_argument("--brief", action="store_true", help="two folds for AutoGluon on beans too")
    options = parser.parse_args()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.pop("PLANTFLOW_MEMO", None)  # a shared memo would make a first run warm
    for part in options.part:
        collection_names, planned_names = PLAN[part]
        names = [name for name in planned_names if name in options.only]
        for name in (name for name in collection_names if name in options.photos):
            collection = prepare_collection(name, options.data, options.work)
            for row in run_part(part, collection, names, options.work, options.brief):
                row = {"part": part, "photos": name, **row, "cores": count_cores()}
                record_row(row, options.work / "results.parquet")


if __name__ == "__main__":
    main()
