"""Reading the outputs of `split`, `preprocess` and `features`, for the stages that fit models."""

from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.fold_runner import FoldRunner
from plantflow.evaluation.folds import SPLIT_NAMES, Fold
from plantflow.images.store import ArrayStore
from plantflow.models.data import ImageDataset
from plantflow.runtime.context import ProjectContext
from plantflow.stages import layout
from plantflow.tasks.factory import create_task


def read_folds(project: ProjectContext) -> list[Fold]:
    table = pd.read_parquet(project / layout.SPLIT_FOLDS).drop(columns="path")
    return [
        Fold(number, *(np.flatnonzero(table[column] == name) for name in SPLIT_NAMES))
        for number, column in enumerate(table)
    ]


def create_fold_runner(
    project: ProjectContext,
    name: str,
    experiment: Experiment,
    seed: int,
    artifact_directory: Path,
    fit_count: int = 1,
) -> FoldRunner:
    tables = [pd.read_parquet(project / f) for f in (layout.SPLIT_IMAGES, layout.SPLIT_HOLDOUT)]
    task = create_task(tables[0].label)
    image_store = ArrayStore(
        project / layout.get_output_directory("preprocess", experiment.preprocess)
    )
    feature_directory = project / layout.get_output_directory("features", name)
    feature_stores = {
        extractor.spec_hash: ArrayStore(feature_directory / str(index))
        for index, extractor in enumerate(experiment.model.stored_extractors)
    }
    dataset, holdout = (ImageDataset(table, task, image_store, feature_stores) for table in tables)
    return FoldRunner(experiment, dataset, holdout, seed, artifact_directory, fit_count)
