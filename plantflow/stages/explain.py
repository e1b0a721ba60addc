"""Heat maps of correct and incorrect predictions, by a fold's model on its test images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.fold_runner import FoldRunner
from plantflow.evaluation.folds import Fold
from plantflow.images.contact_sheets import encode_jpeg, make_contact_sheet
from plantflow.images.heat_maps import overlay_heat_map
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import create_directory_atomically, read_json, write_json
from plantflow.runtime.parallel import map_folds
from plantflow.stages import layout
from plantflow.stages.inputs import create_fold_runner, read_folds
from plantflow.tasks.predictions import mark_correct

_MAX_CASES_PER_OUTCOME = 3
_THUMBNAIL_SIZE = 128


def run_explain(project: ProjectContext, requested: dict[str, Experiment], seed: int) -> None:
    selection = read_json(project / layout.SELECTION)
    experiments = {
        selection["name"]: Experiment.model_validate(selection["experiment"]),
        **requested,
    }
    test = pd.read_parquet(project / layout.PREDICTIONS).query("part == 'test'")
    folds, records = read_folds(project), []
    with create_directory_atomically(project / layout.get_output_directory("explain")) as directory:
        for name, experiment in experiments.items():
            if len(predictions := test[test.experiment == name]):
                artifacts = project / layout.get_output_directory("synthesize", name)
                runner = create_fold_runner(project, name, experiment, seed, artifacts, len(folds))
                records += _explain_experiment(runner, folds, predictions, directory)
        write_json(directory / "maps.json", records)


def _explain_experiment(
    runner: FoldRunner, folds: list[Fold], predictions: pd.DataFrame, output_directory: Path
) -> list[dict[str, Any]]:
    predictions = predictions.assign(correct=mark_correct(predictions))
    worst_fold = predictions.groupby("fold").correct.mean().idxmin()
    cases = predictions[predictions.fold == worst_fold].sort_values(
        "confidence", ascending=False, kind="stable"
    )
    cases = (
        cases.drop_duplicates(["label", "predicted"])
        .groupby("correct")
        .head(_MAX_CASES_PER_OUTCOME)
    )
    cases = cases.sort_values("correct", ascending=False, kind="stable")
    # This runs where the fold was trained, so that the memo has its network.
    (records,) = map_folds(
        lambda fold: _write_heat_maps(runner, fold, cases, output_directory),
        [folds[worst_fold]],
        "Heat maps",
        runner.get_concurrency,
    )
    return records


def _write_heat_maps(
    runner: FoldRunner, fold: Fold, cases: pd.DataFrame, output_directory: Path
) -> list[dict[str, Any]]:
    model, dataset, records = runner.fit_fold_model(fold), runner.dataset, []
    for index, case in enumerate(
        cases[["experiment", "path", "label", "predicted"]].to_dict("records")
    ):
        image = dataset[np.flatnonzero(dataset.table.path == case["path"])].images.get_image(0)
        heat_map = model.compute_heat_map(image, dataset.task.classes.index(case["predicted"]))
        sheet = make_contact_sheet(
            [[image, overlay_heat_map(image, heat_map.values)]], _THUMBNAIL_SIZE
        )
        file_name = f"{case['experiment']}-{index}.jpg"
        (output_directory / file_name).write_bytes(encode_jpeg(sheet))
        records.append({**case, "method": heat_map.method, "file": file_name})
    return records
