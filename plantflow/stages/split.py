"""Divide the usable images into folds."""

import numpy as np
import pandas as pd

from plantflow.evaluation.folds import SPLIT_NAMES, SplitSettings, make_folds, make_given_fold
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import create_directory_atomically
from plantflow.runtime.progress import log_message
from plantflow.stages import layout
from plantflow.tasks.factory import create_task


def run_split(project: ProjectContext, settings: SplitSettings) -> None:
    manifest = pd.read_parquet(project / layout.IMAGES).query("status == 'ok'")
    # Ordered by content, so that no result depends on the names or the order of the files.
    manifest = manifest.sort_values(["id", "label", "path"])
    images, holdout = (
        manifest.loc[manifest.source == source, ["id", "path", "label", "group", "generated"]]
        for source in ("images", "holdout")
    )
    strata = create_task(images.label).get_strata(images.label)
    if settings.given:
        given_splits = manifest.part[images.index]
        folds = [make_given_fold(strata, images.group, given_splits, settings)]
        if moved_count := (given_splits == "test").sum() - len(folds[0].test):
            log_message(
                f"{moved_count} test images share a group with an earlier split, and join it."
            )
    else:
        folds = make_folds(strata, images.group, settings)
    splits = np.empty((len(images), len(folds)), object)
    for fold in folds:
        for split_name in SPLIT_NAMES:
            splits[getattr(fold, split_name), fold.number] = split_name
    fold_table = pd.DataFrame(splits, images.path).add_prefix("fold_").reset_index()
    with create_directory_atomically(project / layout.get_output_directory("split")) as directory:
        images.to_parquet(directory / layout.SPLIT_IMAGES.name, index=False)
        holdout.to_parquet(directory / layout.SPLIT_HOLDOUT.name, index=False)
        fold_table.to_parquet(directory / layout.SPLIT_FOLDS.name, index=False)
