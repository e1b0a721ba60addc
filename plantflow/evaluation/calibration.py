"""Calibration by temperature scaling (Guo et al., 2017)."""

import numpy as np
import pandas as pd

from plantflow.tasks.predictions import (
    get_indicators,
    get_probabilities,
    get_probability_columns,
    get_task,
    mark_correct,
)

_BIN_COUNT = 10
_LOG_TEMPERATURES = np.linspace(-4, 4, 161)
_MAX_ROWS = 20_000


def fit_temperature(predictions: pd.DataFrame) -> float:
    """Return exp(E[log T]) under the posterior of the temperature T, evaluated on a grid.

    The prior log T ~ N(0, 1) keeps the result near 1 if `predictions` has few rows.
    """
    task, subsample = get_task(predictions), predictions.iloc[:: 1 + len(predictions) // _MAX_ROWS]
    probabilities, indicators = get_probabilities(subsample), get_indicators(subsample)
    log_likelihoods = [
        np.log(task.apply_temperature(probabilities, temperature)[indicators].clip(1e-300)).sum()
        for temperature in map(np.exp, _LOG_TEMPERATURES)
    ]
    log_posterior = np.array(log_likelihoods) - _LOG_TEMPERATURES**2 / 2
    weights = np.exp(log_posterior - log_posterior.max())
    return float(np.exp(weights @ _LOG_TEMPERATURES / weights.sum()))


def calibrate_test_predictions(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return one experiment's test predictions, calibrated on each fold's validation split."""
    task = get_task(predictions)
    columns, tables = get_probability_columns(task.classes), []
    for _, fold in predictions.groupby("fold"):
        test = fold[fold.part == "test"].copy()
        temperature = fit_temperature(fold[fold.part == "validation"])
        test[columns] = probabilities = task.apply_temperature(get_probabilities(test), temperature)
        tables.append(test.assign(confidence=task.compute_confidence(probabilities)))
    return pd.concat(tables)


def compute_reliability(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return `image_count`, mean `confidence` and `accuracy` for each non-empty confidence bin."""
    table = predictions.assign(is_correct=mark_correct(predictions))
    bins = table.groupby(
        (table.confidence * _BIN_COUNT).astype(int).clip(upper=_BIN_COUNT - 1).to_numpy()
    )
    return bins.agg(
        image_count=("is_correct", "size"),
        confidence=("confidence", "mean"),
        accuracy=("is_correct", "mean"),
    )


def compute_calibration_scores(predictions: pd.DataFrame) -> dict[str, float]:
    """Return one experiment's ECE and Brier score, before and after calibration.

    ECE = Σ_b (n_b / n) |confidence_b − accuracy_b| over bins b (Naeini et al., 2015).
    Brier = mean_i Σ_c (p_ic − y_ic)² over images i and classes c (Brier, 1950).
    """
    scores = {}
    for suffix, test in (
        ("_uncalibrated", predictions[predictions.part == "test"]),
        ("", calibrate_test_predictions(predictions)),
    ):
        bins = compute_reliability(test)
        probabilities, indicators = get_probabilities(test), get_indicators(test)
        scores[f"ece{suffix}"] = (
            bins.image_count @ (bins.confidence - bins.accuracy).abs() / len(test)
        )
        scores[f"brier{suffix}"] = np.square(probabilities - indicators).sum(axis=1).mean()
    return scores
