"""plantflow's studies and the peers, on the same folds."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
from measure import ImageCollection, measure_command
from peer_runs import install_peer, read_fold_table, run_fold

from plantflow.evaluation.comparison import select_headline_predictions
from plantflow.runtime.parallel import map_in_threads
from plantflow.runtime.resources import count_cores
from plantflow.tasks.intervals import compute_aca_interval, compute_recall_intervals

FULL_FOLD_COUNT, BRIEF_FOLD_COUNT = 10, 2


def measure_studies(
    collection: ImageCollection, names: Sequence[str], work_directory: Path
) -> Iterator[dict]:
    expected_folds = pd.read_parquet(
        _get_or_create_split_project(collection, work_directory) / "work/split/folds.parquet"
    )
    for study in names:
        project = collection.create_project(study, work_directory / f"{collection.name}-{study}")
        cost = measure_command("dvc", "repro", cwd=project)
        if not pd.read_parquet(project / "work/split/folds.parquet").equals(expected_folds):
            raise SystemExit(f"The study {study} has different folds from the peers.")
        predictions = select_headline_predictions(
            pd.read_parquet(project / "reports/predictions.parquet")
        )
        for scores in _compute_scores(predictions):
            yield {"what": study, "through": "dvc repro", **cost, "scaled": False, **scores}


def measure_peers(
    collection: ImageCollection, names: Sequence[str], work_directory: Path, brief: bool
) -> Iterator[dict]:
    project = _get_or_create_split_project(collection, work_directory)
    for peer in names:
        runs_all_folds = (peer, collection.name) == ("AutoGluon", "beans") and not brief
        fold_count = FULL_FOLD_COUNT if runs_all_folds else BRIEF_FOLD_COUNT
        tables = (
            read_fold_table(project, collection.directory, fold) for fold in range(fold_count)
        )
        install_peer(peer, work_directory)  # installed once, before the folds start
        predictions = pd.concat(
            map_in_threads(partial(run_fold, peer, work_directory=work_directory), tables)
        )
        seconds_per_fold = predictions.groupby("fold").cpu_seconds.first().mean()
        cost = {"seconds": FULL_FOLD_COUNT * seconds_per_fold / count_cores()}
        for scores in _compute_scores(predictions):
            yield {"what": peer, "through": "peer", **cost, "scaled": not runs_all_folds, **scores}


def _get_or_create_split_project(collection: ImageCollection, work_directory: Path) -> Path:
    project = work_directory / f"{collection.name}-folds"
    if not (project / "work/split").exists():
        measure_command("dvc", "repro", "split", cwd=collection.create_project("quick", project))
    return project


def _compute_scores(predictions: pd.DataFrame) -> Iterator[dict]:
    """Yield the ACA on the first `BRIEF_FOLD_COUNT` folds, and on all folds that ran."""
    for fold_count in sorted({BRIEF_FOLD_COUNT, predictions.fold.nunique()}):
        rows = predictions[predictions.fold < fold_count].reset_index(drop=True)
        is_correct = rows.label == rows.predicted
        aca = compute_recall_intervals(rows, is_correct).recall.mean()
        low, high = compute_aca_interval(rows, is_correct)
        yield {"folds_scored": fold_count, "aca": aca, "aca_low": low, "aca_high": high}
