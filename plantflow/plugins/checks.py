"""Contract checks for methods, built in or not. Each raises AssertionError if a rule is broken.

Example:
    >>> def test_my_step():
    ...     check_step(MyStep())
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.balancing.base import Balancer
from plantflow.evaluation.experiment import Experiment
from plantflow.features.base import Extractor
from plantflow.images.arrays import ImageArray, resize_to_square
from plantflow.images.sample import draw_leaf
from plantflow.images.store import StoreEntry, build_store
from plantflow.models.base import Model
from plantflow.models.classifiers.base import Classifier, FeatureData
from plantflow.models.data import FitData, ImageDataset
from plantflow.preprocessing.base import Step, apply_chain, make_view
from plantflow.runtime.context import get_context
from plantflow.runtime.options import Method
from plantflow.runtime.parallel import map_in_threads
from plantflow.tasks.factory import create_task


def check_step(step: Step) -> None:
    """The step and its views map read-only images of any shape to RGB bytes, deterministically."""
    _check_options(step)
    for image in _create_test_images():
        for view_index in range(-1, step.view_count):
            first, second = (
                apply_chain([step], image)
                if view_index < 0
                else make_view([step], image, view_index, 0)
                for _ in range(2)
            )
            assert first.dtype == np.uint8, f"the result must be uint8, got {first.dtype}"
            assert first.shape[2:] == (3,), f"the result must be RGB, got shape {first.shape}"
            assert np.array_equal(first, second), "the same image must give the same result"


def check_extractor(extractor: Extractor) -> None:
    """It gives finite float32 vectors of one length, whatever the order, and after export too."""
    _check_options(extractor)
    images, extractor = _create_test_images(), extractor.resolve_config(1024)
    with _use_temporary_memo() as directory:
        features = list(map(extractor.load_function(), images))
        for vector in features:
            assert vector.dtype == np.float32, f"features must be float32, got {vector.dtype}"
            assert vector.shape == (features[0].size,), "features must be vectors of one length"
            assert np.isfinite(vector).all(), "features must be finite, also for a black image"
        exported = extractor.export(directory).bind_directory(directory).load_function()
        reordered = list(map_in_threads(exported, images[::-1]))[::-1]
        assert np.allclose(reordered, features, atol=1e-5), (
            "features must depend on the image alone"
        )


def check_classifier(classifier: Classifier, class_count: int = 3) -> None:
    """It separates distant classes, is determined by the seed, and is the same once saved."""
    _check_options(classifier)
    task, targets = create_task(map(str, range(class_count))), np.arange(120) % class_count
    indicators = np.pad(task.to_indicators(targets), [(0, 0), (0, 3)])
    train, test = (
        np.random.default_rng(0).normal(2 * indicators, 0.5, (2, *indicators.shape))
    ).astype(np.float32)
    groups = np.arange(len(targets)).repeat(2).reshape(-1, 2)
    data = FeatureData(train, targets, groups, None, task, seed=0)
    fitted = classifier.fit(data)
    probabilities = fitted.predict_proba(test)
    assert probabilities.shape == (len(test), class_count), "there must be a column per class"
    is_distribution = (probabilities >= 0).all() and np.allclose(
        probabilities.sum(axis=1), 1, atol=1e-5
    )
    assert is_distribution, "each row must be probabilities that sum to 1"
    assert (task.decide_targets(probabilities) == targets).mean() > 0.9, (
        "it must separate distant classes"
    )
    assert np.allclose(classifier.fit(data).predict_proba(test), probabilities), (
        "the seed must determine the fit"
    )
    weighted = classifier.fit(replace(data, sample_weight=1.0 + targets))
    assert np.isfinite(weighted.predict_proba(test)).all(), "it must accept sample_weight"
    with tempfile.TemporaryDirectory() as directory:
        fitted.save(Path(directory))
        loaded = classifier.load(Path(directory)).predict_proba(test)
    assert np.allclose(loaded, probabilities, atol=1e-6), "`load` must restore what `save` wrote"


def check_balancer(balancer: Balancer, model: Model | dict | None = None) -> None:
    """It returns what it declares, traceably and deterministically, and `model` can train on it."""
    _check_options(balancer)
    spec = {
        "preprocess": "raw",
        "balance": balancer,
        "model": model or {"features": ["statistics"]},
    }
    model = Experiment.model_validate(spec).model.resolve_config(1024)
    with _use_temporary_memo() as directory:
        train, outcomes = _create_test_dataset(directory), []
        for name in ("first", "second"):
            (directory / name).mkdir()
            data = FitData("check", train, None, 0, artifact_directory=directory / name)
            result = balancer.balance(data, model)
            assert result.outputs in balancer.produces, (
                f"`produces` must declare {result.outputs.to_text()}"
            )
            targets = result.get_targets(train)
            assert np.isin(targets, train.targets).all(), "targets must be class indices"
            if (weights := result.sample_weight) is not None:
                assert weights.shape == targets.shape, "there must be a weight per image and sample"
                assert (weights >= 0).all(), "weights must not be negative or NaN"
            if result.samples:
                parents = result.samples.parent_matrix
                assert len(parents) == len(result.samples), "each sample must list its parents"
                assert np.isin(parents, range(len(train))).all(), (
                    "parents must be indices into data.train"
                )
            outcomes.append(
                model.fit(data, replace(result, cache_key=name)).predict_proba(train.images)
            )
        assert np.allclose(outcomes[0], outcomes[1], atol=1e-6), (
            "data.seed must determine the result"
        )


def _check_options(method: Method) -> None:
    restored = type(method).model_validate(method.to_spec()[method.name])
    assert restored == method, "the options must survive being written as JSON"


def _create_test_images() -> list[ImageArray]:
    leaf = draw_leaf("rust", np.random.default_rng(0))
    images = [leaf, leaf[:200].copy(), np.zeros((32, 96, 3), np.uint8)]
    for image in images:
        image.flags.writeable = False
    return images


def _create_test_dataset(directory: Path) -> ImageDataset:
    labels = ["healthy"] * 12 + ["rust"] * 5 + ["blight"] * 2
    rng, ids = np.random.default_rng(0), [f"{index:02}" for index in range(len(labels))]
    entries = {
        id: StoreEntry(resize_to_square(draw_leaf(label, rng), 64))
        for id, label in zip(ids, labels, strict=True)
    }
    store = build_store(
        directory / "images", ids, (), lambda ids: map(entries.__getitem__, ids), ""
    )
    table = pd.DataFrame({"id": ids, "path": ids, "label": labels, "group": ids})
    return ImageDataset(table, create_task(labels), store)


@contextmanager
def _use_temporary_memo() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        replace(get_context(), memo_directory=Path(directory, "memo")).activate(),
    ):
        yield Path(directory)
