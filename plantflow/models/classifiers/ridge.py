"""Ridge regression on class indicators, calibrated on its leave-one-group-out scores."""

import numpy as np
from pydantic import Field

from plantflow.models.classifiers.base import Classifier, FeatureData
from plantflow.models.classifiers.fitted import DenseClassifier
from plantflow.models.classifiers.least_squares import RidgeSolution
from plantflow.models.classifiers.logistic import Logistic
from plantflow.runtime.registry import register


@register
class Ridge(Classifier):
    """Ridge regression on class indicators, for many features and few images.

    A logistic regression converts its scores to probabilities. It is fitted on the score that each
    image gets when its group and that group's synthetic samples are left out.
    """

    name = "ridge"
    penalty: float = Field(0.3, gt=0, description="The L2 penalty, per feature.")

    def fit(self, data: FeatureData) -> DenseClassifier:
        weights, penalty = data.get_weights(), self.penalty * data.features.shape[1]
        weights = weights / weights.mean()
        solution = RidgeSolution(data.features, data.indicators, weights, penalty)

        # Each class keeps the total weight that it has with its samples.
        images = slice(data.image_count)
        indicators = data.indicators[images]
        class_factors = (weights @ data.indicators) / (weights[images] @ indicators)
        image_weights = weights[images] * (indicators @ class_factors)
        if (data.groups < 0).any():  # such a sample derives from every group
            unsampled = RidgeSolution(data.features[images], indicators, image_weights, penalty)
            scores = _score_left_out_groups(unsampled, data.groups[images], indicators)
        else:
            scores = _score_left_out_groups(solution, data.groups, indicators)
        calibration = Logistic(c=10).fit(
            FeatureData(
                scores,
                data.targets[images],
                data.groups[images],
                image_weights,
                data.task,
                data.seed,
            )
        )
        (calibration_coef,), (calibration_bias,) = calibration.weights, calibration.biases
        return DenseClassifier(
            [(solution.coef @ calibration_coef).astype(np.float32)],
            [solution.intercept @ calibration_coef + calibration_bias],
        )


def _score_left_out_groups(
    solution: RidgeSolution, groups: np.ndarray, indicators: np.ndarray
) -> np.ndarray:
    """Return scores of shape (image_count, class_count), like the images' `indicators`.

    Leaving out m of a class's n images shrinks that class's score about in proportion, which the
    calibration would mistake for a weak class. The score is therefore scaled by (n − 1) / (n − m).
    A class cannot be learned without its only group, so that group's rows are left out singly.
    """
    image_count, class_counts = len(indicators), indicators.sum(axis=0)
    scores = solution.score_leave_one_out()[:image_count]
    members = groups.ravel()
    order = np.argsort(members, kind="stable")
    for entries in np.split(order, np.flatnonzero(np.diff(members[order])) + 1):
        if len(entries) > 2:  # a single image has two entries
            rows = np.unique(entries // 2)
            image_rows = rows[rows < image_count]
            remaining_counts = class_counts - indicators[image_rows].sum(axis=0)
            if remaining_counts.all():
                factors = np.maximum((class_counts - 1) / remaining_counts, 1)
                scores[image_rows] = solution.score_left_out(rows)[: len(image_rows)] * factors
    return scores
