"""Train one experiment on each fold, and predict the images that it was not trained on."""

import pandas as pd

from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.sample_table import SHEETS_DIRECTORY
from plantflow.runtime import memo
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import DivergenceError
from plantflow.runtime.files import link_directory
from plantflow.runtime.parallel import map_folds
from plantflow.stages import layout
from plantflow.stages.failures import create_experiment_output, read_failure
from plantflow.stages.inputs import create_fold_runner, read_folds


def run_train(project: ProjectContext, name: str, experiment: Experiment, seed: int) -> None:
    folds = read_folds(project)
    artifact_directory = project / layout.get_output_directory("synthesize", name)
    with create_experiment_output(
        project / layout.get_output_directory("train", name)
    ) as directory:
        if cause := read_failure(artifact_directory):
            raise DivergenceError(cause)
        runner = create_fold_runner(project, name, experiment, seed, artifact_directory, len(folds))
        results = map_folds(runner.score_fold, folds, f"Training {name}", runner.get_concurrency)
        for file_name in {file.name for result in results for file in result.glob("*.parquet")}:
            pd.concat(
                pd.read_parquet(result / file_name).assign(fold=fold.number)
                for fold, result in zip(folds, results, strict=True)
                if (result / file_name).exists()
            ).to_parquet(directory / file_name, index=False)
        if (results[0] / SHEETS_DIRECTORY).exists():
            link_directory(results[0] / SHEETS_DIRECTORY, directory / SHEETS_DIRECTORY)
        if lost_result := next((result for result in results if not memo.is_intact(result)), None):
            raise OSError(f"the finished fold in {lost_result} was deleted or changed meanwhile")
