"""Train the selected experiment on all images, with the same code as a fold."""

from pathlib import Path
from typing import Any

import numpy as np

from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.fold_runner import FoldRunner
from plantflow.evaluation.folds import Fold
from plantflow.inference.ood import OodDetector
from plantflow.inference.verification import ReferenceOutputs
from plantflow.models.data import ImageDataset
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import DivergenceError, UserError
from plantflow.runtime.files import create_directory_atomically, read_json, write_json
from plantflow.runtime.parallel import map_folds
from plantflow.stages import layout
from plantflow.stages.inputs import create_fold_runner, read_folds

_REFERENCE_IMAGE_COUNT = 16
# Folds are added until they test this many images, which bounds the standard error by 2 points.
_COVERAGE_IMAGE_COUNT = 600


def run_refit(project: ProjectContext, seed: int) -> None:
    selection = read_json(project / layout.SELECTION)
    name, experiment = selection["name"], Experiment.model_validate(selection["experiment"])
    selection["coverage"] = _measure_coverage(project, name, experiment, seed)
    with create_directory_atomically(project / layout.REFIT) as output_directory:
        runner = create_fold_runner(project, name, experiment, seed, output_directory / "samples")
        try:
            map_folds(
                lambda directory: _fit_and_save(runner, selection, directory),
                [output_directory],
                "Refitting",
                runner.get_concurrency,
            )
        except DivergenceError as error:
            raise UserError(f"Refitting '{name}' failed. {error}") from None


def _measure_coverage(
    project: ProjectContext, name: str, experiment: Experiment, seed: int
) -> float:
    """Return the fraction of test images that a detector fitted within their fold accepts."""
    folds = read_folds(project)
    artifact_directory = project / layout.get_output_directory("synthesize", name)
    runner = create_fold_runner(project, name, experiment, seed, artifact_directory, len(folds))
    test_counts = np.cumsum([len(fold.test) for fold in folds])
    accepted = map_folds(
        lambda fold: _detect_in_fold(runner, fold),
        folds[: 1 + np.searchsorted(test_counts, _COVERAGE_IMAGE_COUNT)],
        "Measuring coverage",
        runner.get_concurrency,
    )
    return float(np.concatenate(accepted).mean())


def _detect_in_fold(runner: FoldRunner, fold: Fold) -> np.ndarray:
    embed_images = runner.fit_fold_embedding(fold)
    train = runner.dataset[np.union1d(fold.train, fold.validation)]
    detector = _fit_detector(embed_images(train.images), train)
    return detector.is_in_distribution(embed_images(runner.dataset[fold.test].images))


def _fit_detector(embeddings: np.ndarray, dataset: ImageDataset) -> OodDetector:
    strata = dataset.task.get_strata(dataset.table.label).to_numpy()
    return OodDetector.fit(embeddings, strata, dataset.groups)


def _fit_and_save(runner: FoldRunner, selection: dict[str, Any], output_directory: Path) -> None:
    model, dataset = runner.fit_final_model(selection["last_epoch"]), runner.dataset
    probabilities, embeddings = model.predict_with_embeddings(dataset.images)
    assert embeddings is not None, "an exported model needs embeddings for its OOD detector"
    ood_detector = _fit_detector(embeddings, dataset)
    first_rows = slice(_REFERENCE_IMAGE_COUNT)
    ReferenceOutputs(
        np.array(dataset.table.id[first_rows].tolist()),
        embeddings[first_rows],
        probabilities[first_rows],
        ood_detector.scale,
        runner.experiment.model.tolerance,
        model.is_continuous,
    ).save(output_directory / "reference.npz")
    with create_directory_atomically(output_directory / "model") as model_directory:
        saved_model = model.save(model_directory)
        ood_detector.save(model_directory)
    record = {
        "classes": dataset.task.classes,
        "steps": [step.to_spec() for step in saved_model.steps],
        "features": [extractor.to_spec() for extractor in saved_model.extractors],
        "classifier": saved_model.classifier and saved_model.classifier.to_spec(),
    }
    write_json(output_directory / "refit.json", selection | record)
