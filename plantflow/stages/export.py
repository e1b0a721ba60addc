"""Assemble and verify the model directory, score the holdout with it, and write the headline."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from plantflow import __version__
from plantflow.evaluation.comparison import compute_pooled_scores
from plantflow.images.arrays import ImageSequence
from plantflow.images.store import ArrayStore
from plantflow.inference.config import ModelConfig
from plantflow.inference.model_card import format_model_card
from plantflow.inference.plugin_requirements import export_plugins
from plantflow.inference.predictor import Predictor
from plantflow.inference.verification import ReferenceOutputs
from plantflow.models.classifiers.fitted import LAYERS_FILE
from plantflow.preprocessing.base import Chain
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import link_directory, read_json, write_json
from plantflow.runtime.options import find_methods
from plantflow.runtime.shared_directory import replace_own_files
from plantflow.stages import layout
from plantflow.stages.tables import write_table
from plantflow.tasks.predictions import create_prediction_table, select_known_classes

# A model that was exported without a manifest has these files.
_FORMAT_1_PATTERNS = (
    *("model.json", "README.md", "estimator.skops", "layers.npz", "reduction.npz"),
    *("familiar.npz", "network.onnx", "*-????????.onnx"),
)


def run_export(project: ProjectContext, chains: dict[str, Chain], size: int) -> None:
    record = read_json(project / layout.REFIT / "refit.json")
    decoded = ArrayStore(project / layout.INGEST)
    is_format_1 = (project / layout.REFIT / "model" / LAYERS_FILE).exists()
    config = ModelConfig(
        format=1 if is_format_1 else 2,
        classes=record["classes"],
        size=size,
        preprocess=(*chains[record["experiment"]["preprocess"]], *record["steps"]),
        features=record["features"],
        classifier=record["classifier"],
        temperature=record["temperature"],
        about={},
    )

    def load_images(ids: Sequence[str]) -> ImageSequence:
        return ImageSequence(len(ids), lambda index: decoded[ids[index]])

    with replace_own_files(project / layout.MODEL, _FORMAT_1_PATTERNS) as directory:
        link_directory(project / layout.REFIT / "model", directory)
        config = config.add_plugins(export_plugins(find_methods(config), directory))
        config.save(directory)
        predictor = Predictor(directory, plugins=project.plugin_directory)
        reference = ReferenceOutputs.load(project / layout.REFIT / "reference.npz")
        reference.verify(
            predictor.model, predictor.preprocess_images(load_images(reference.ids.tolist()))
        )
        holdout = pd.read_parquet(project / layout.SPLIT_HOLDOUT)
        predictions = _predict_holdout(predictor, holdout, load_images(holdout.id.tolist()))
        headline = read_json(project / layout.SCORES) | {"coverage": record["coverage"]}
        headline |= _score_holdout(predictions)
        about = {
            "classes": read_json(project / layout.VALIDATION)["classes"],
            "plantflow": __version__,
            "experiment": {record["name"]: record["experiment"]},
            "cross_validation": headline,
        }
        config = config.model_copy(update={"about": about})
        config.save(directory)
        (directory / "README.md").write_bytes(format_model_card(config).encode())
    write_table(predictions, project / layout.HOLDOUT)
    write_json(project / layout.HEADLINE, headline)


def _predict_holdout(
    predictor: Predictor, holdout: pd.DataFrame, images: ImageSequence
) -> pd.DataFrame:
    probabilities, is_known = np.empty((0, len(predictor.task.classes))), np.empty(0, bool)
    if len(holdout):
        probabilities, is_known = predictor.predict_calibrated(images)
    table = create_prediction_table(holdout, predictor.task, probabilities)
    return table.assign(status=pd.array(np.where(is_known, "ok", "unknown"), "str"))


def _score_holdout(predictions: pd.DataFrame) -> dict[str, float]:
    """Score the images of trained classes, including those that `predict` rejects."""
    if (known := select_known_classes(predictions)).empty:
        return {}
    scores = compute_pooled_scores(known) | {"coverage": float((known.status == "ok").mean())}
    return {f"holdout_{name}": scores[name] for name in ("aca", "aca_low", "aca_high", "coverage")}
