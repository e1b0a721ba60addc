"""Fitted classifiers in the forms that are exported. Loading one runs no pickled code."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from plantflow.models.classifiers.array_models import ARRAYS_FILE, ArrayClassifier
from plantflow.models.classifiers.skops_reader import convert_skops_file
from plantflow.runtime.errors import UserError, format_names
from plantflow.tasks.multiclass import compute_softmax

LAYERS_FILE, _ESTIMATOR_FILE, _FORMAT_1_ESTIMATOR_FILE = (
    "layers.npz",
    "sklearn.skops",
    "estimator.skops",
)
_LEAKY_RELU_SLOPE = 0.1


class FittedClassifier(Protocol):
    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        """Map standardized features (row_count, feature_count) to (row_count, class_count)."""

    def save(self, model_directory: Path) -> None:
        """Write files into the directory of the exported model."""


@dataclass(frozen=True, eq=False)
class DenseClassifier:
    """Linear layers, with an activation between them and a softmax at the end.

    Attributes:
        weights: For each layer, shape (input_count, output_count).
        biases: For each layer, shape (output_count,).
    """

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    activation: Literal["leaky_relu", "tanh"] = "leaky_relu"

    @classmethod
    def from_linear_model(cls, estimator: Any) -> DenseClassifier:
        # Of two classes, scikit-learn scores only the second.
        padding = (int(len(estimator.coef_) == 1), 0)
        weights = np.pad(estimator.coef_, [padding, (0, 0)]).T
        return cls([weights], [np.pad(estimator.intercept_, padding)])

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        last_input = self._compute_layer_inputs(features)[-1]
        return compute_softmax(last_input @ self.weights[-1] + self.biases[-1])

    def compute_gradient(self, features: np.ndarray, class_index: int) -> np.ndarray:
        """Return the gradient of a class's logit minus the mean logit, for one row of features."""
        gradient = self.weights[-1][:, class_index] - self.weights[-1].mean(axis=1)
        activations = self._compute_layer_inputs(features)[:0:-1]
        for weights, units in zip(self.weights[-2::-1], activations, strict=True):
            is_tanh = self.activation == "tanh"
            derivative = 1 - units**2 if is_tanh else np.where(units > 0, 1, _LEAKY_RELU_SLOPE)
            gradient = weights @ (derivative * gradient)
        return gradient

    def _compute_layer_inputs(self, features: np.ndarray) -> list[np.ndarray]:
        inputs = [features]
        for weights, bias in zip(self.weights[:-1], self.biases, strict=False):
            sums = inputs[-1] @ weights + bias
            is_tanh = self.activation == "tanh"
            inputs.append(np.tanh(sums) if is_tanh else np.maximum(sums, _LEAKY_RELU_SLOPE * sums))
        return inputs

    def save(self, model_directory: Path) -> None:
        arrays = *self.weights, *self.biases
        np.savez(model_directory / LAYERS_FILE, *arrays, activation=self.activation)


@dataclass(frozen=True, eq=False)
class SklearnEstimator:
    """A fitted scikit-learn classifier.

    Without `predict_proba`, the softmax of its decision function is used, or else its decision.
    """

    estimator: Any

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(features)
        if not hasattr(self.estimator, "decision_function"):
            decisions = self.estimator.predict(features)
            return (decisions[:, None] == self.estimator.classes_).astype(float)
        scores = self.estimator.decision_function(features)
        return compute_softmax(scores if scores.ndim == 2 else np.c_[-scores, scores])

    def save(self, model_directory: Path) -> None:
        import zipfile

        import skops.io

        file = model_directory / _ESTIMATOR_FILE
        skops.io.dump(self.estimator, file, compression=zipfile.ZIP_DEFLATED)


def load_classifier(model_directory: Path) -> FittedClassifier:
    if (model_directory / ARRAYS_FILE).exists():
        return ArrayClassifier.load(model_directory)
    if (skops_file := model_directory / _FORMAT_1_ESTIMATOR_FILE).exists():
        return convert_skops_file(skops_file) or SklearnEstimator(_load_estimator(skops_file))
    if (model_directory / _ESTIMATOR_FILE).exists():
        return SklearnEstimator(_load_estimator(model_directory / _ESTIMATOR_FILE))
    with np.load(model_directory / LAYERS_FILE, allow_pickle=False) as file:
        arrays = [file[f"arr_{index}"] for index in range(len(file) - 1)]
        layer_count = len(arrays) // 2
        return DenseClassifier(
            arrays[:layer_count], arrays[layer_count:], file["activation"].item()
        )


def _load_estimator(file: Path) -> Any:
    """skops trusts estimators and arrays. Trust scikit-learn's other classes too, such as trees."""
    import skops.io

    names = skops.io.get_untrusted_types(file=file)
    if foreign_names := [name for name in names if not _is_sklearn_class(name)]:
        raise UserError(
            f"{file} needs {format_names(foreign_names)}, which is not a scikit-learn class and is "
            "never loaded. A plug-in classifier that needs it must define its own `load`."
        )
    return skops.io.load(file, trusted=names)


def _is_sklearn_class(name: str) -> bool:
    value = pkgutil.resolve_name(name) if name.startswith("sklearn.") else None
    return isinstance(value, type) and value.__module__.startswith("sklearn.")
