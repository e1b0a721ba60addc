"""Fit one experiment's balancer on each fold's training images."""

from plantflow.evaluation.experiment import Experiment
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import write_json
from plantflow.runtime.parallel import map_folds
from plantflow.stages import layout
from plantflow.stages.failures import create_experiment_output
from plantflow.stages.inputs import create_fold_runner, read_folds


def run_synthesize(project: ProjectContext, name: str, experiment: Experiment, seed: int) -> None:
    with create_experiment_output(
        project / layout.get_output_directory("synthesize", name)
    ) as directory:
        write_json(directory / "balancer.json", experiment.balance.to_spec())
        if experiment.needs_synthesis:
            folds = read_folds(project)
            runner = create_fold_runner(project, name, experiment, seed, directory, len(folds))
            map_folds(
                runner.synthesize_fold, folds, f"Synthesizing for {name}", runner.get_concurrency
            )
