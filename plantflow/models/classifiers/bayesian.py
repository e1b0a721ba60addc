"""A network with Bayesian regularization (MacKay, 1992; Foresee and Hagan, 1997)."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from plantflow.models.classifiers.base import Classifier, FeatureData
from plantflow.models.classifiers.fitted import DenseClassifier
from plantflow.runtime.errors import DivergenceError
from plantflow.runtime.registry import register

_MAX_WEIGHT_COUNT = 4000  # each step solves a system of this size
_MAX_DAMPING = 1e10
_LOGIT_SCALE = 6  # scales outputs near 0 and 1 to logits


@dataclass(frozen=True)
class PosteriorEstimate:
    """The weights and hyperparameters that the evidence approximation estimates."""

    weights: np.ndarray
    prior_precision: float  # alpha
    noise_precision: float  # beta
    effective_weight_count: float  # gamma


class TanhNetwork:
    """One hidden layer and linear outputs, with all weights in one vector."""

    def __init__(
        self, features: np.ndarray, targets: np.ndarray, sample_weight: np.ndarray, hidden_size: int
    ) -> None:
        self.inputs, self.targets = np.c_[features, np.ones(len(features))], targets
        self.sqrt_sample_weight, self.hidden_size = np.sqrt(sample_weight)[:, None], hidden_size
        self.hidden_weight_count = self.inputs.shape[1] * hidden_size
        self.weight_count = self.hidden_weight_count + (hidden_size + 1) * targets.shape[1]

    def split_layers(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hidden, output = np.split(weights, [self.hidden_weight_count])
        return hidden.reshape(-1, self.hidden_size), output.reshape(-1, self.hidden_size + 1).T

    def _compute_activations(self, weights: np.ndarray) -> np.ndarray:
        hidden_layer, _ = self.split_layers(weights)
        return np.c_[np.tanh(self.inputs @ hidden_layer), np.ones(len(self.inputs))]

    def compute_residuals(self, weights: np.ndarray) -> np.ndarray:
        outputs = self._compute_activations(weights) @ self.split_layers(weights)[1]
        return (outputs - self.targets) * self.sqrt_sample_weight

    def compute_normal_equations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return JᵀJ and Jᵀe for the residuals e and their Jacobian J, one output at a time."""
        activations, residuals = self._compute_activations(weights), self.compute_residuals(weights)
        _, output_layer = self.split_layers(weights)
        hessian = np.zeros((self.weight_count, self.weight_count))
        gradient = np.zeros(self.weight_count)
        for output_index in range(residuals.shape[1]):
            derivatives = (1 - activations[:, :-1] ** 2) * output_layer[:-1, output_index]
            hidden_jacobian = (self.inputs[:, :, None] * derivatives[:, None]).reshape(
                len(activations), -1
            )
            jacobian = np.c_[hidden_jacobian, activations] * self.sqrt_sample_weight
            start = self.hidden_weight_count + output_index * (self.hidden_size + 1)
            indices = np.r_[: self.hidden_weight_count, start : start + self.hidden_size + 1]
            hessian[np.ix_(indices, indices)] += jacobian.T @ jacobian
            gradient[indices] += jacobian.T @ residuals[:, output_index]
        return hessian, gradient

    def fit(self, max_steps: int, rng: np.random.Generator) -> PosteriorEstimate:
        """Minimize beta·Σe² + alpha·Σw² by Levenberg-Marquardt.

        Each step re-estimates gamma = Σ beta·λ / (beta·λ + alpha), alpha = gamma / (2·Σw²) and
        beta = (n − gamma) / (2·Σe²), for the eigenvalues λ of JᵀJ and n residuals.
        """
        weights = rng.normal(0, 1 / np.sqrt(self.inputs.shape[1]), self.weight_count)
        alpha, beta, gamma, damping = 0.01, 1.0, float(self.weight_count), 0.005
        for step in range(max_steps):
            hessian, gradient = self.compute_normal_equations(weights)
            eigenvalues, eigenvectors = np.linalg.eigh(hessian)
            eigenvalues = eigenvalues.clip(0)
            squared_error = np.square(self.compute_residuals(weights)).sum()
            if step >= 3:  # earlier residuals would overestimate the noise
                gamma = (beta * eigenvalues / (beta * eigenvalues + alpha)).sum()
                alpha = gamma / (2 * weights @ weights + 1e-12)
                beta = max(self.targets.size - gamma, 1) / (2 * squared_error + 1e-12)
            objective = beta * squared_error + alpha * weights @ weights
            projected_gradient = eigenvectors.T @ (beta * gradient + alpha * weights)
            while damping < _MAX_DAMPING:
                candidate = weights - eigenvectors @ (
                    projected_gradient / (beta * eigenvalues + alpha + damping)
                )
                candidate_error = np.square(self.compute_residuals(candidate)).sum()
                if beta * candidate_error + alpha * candidate @ candidate < objective:
                    weights, damping = candidate, damping / 10
                    break
                damping *= 10
            else:
                break
        return PosteriorEstimate(weights, alpha, beta, gamma)


@register
class BayesianNetwork(Classifier):
    """Trained by Levenberg-Marquardt, with the weight penalty re-estimated from the evidence.

    It suits a few dozen features; put `pca` before it for more.
    """

    name = "bayesian_network"
    hidden: int = Field(10, ge=1, description="The number of hidden tanh units.")
    steps: int = Field(150, ge=1, description="The maximum number of steps.")

    def fit(self, data: FeatureData) -> DenseClassifier:
        sample_weight = data.get_weights() / data.get_weights().mean()
        network = TanhNetwork(data.features, data.indicators, sample_weight, self.hidden)
        if network.weight_count > _MAX_WEIGHT_COUNT:
            raise DivergenceError(
                f"bayesian_network would have {network.weight_count} weights, but the maximum is "
                f"{_MAX_WEIGHT_COUNT}. Lower `hidden`, or select fewer features, as with pca."
            )
        estimate = network.fit(self.steps, np.random.default_rng(data.seed))
        hidden_layer, output_layer = network.split_layers(estimate.weights)
        output_layer = output_layer * _LOGIT_SCALE
        return DenseClassifier(
            [hidden_layer[:-1], output_layer[:-1]], [hidden_layer[-1], output_layer[-1]], "tanh"
        )
