import numpy as np
import pytest

from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.folds import SplitSettings
from plantflow.evaluation.forecast import check_study_cost
from plantflow.runtime import cost
from plantflow.runtime.errors import UserError
from tests.factories import TINY_GAN, make_tiny_network

CLASS_COUNTS = np.array([900, 100])


def make_experiment(balance="none"):
    return Experiment(preprocess="raw", balance=balance, model=make_tiny_network()).resolve_config(
        32
    )


def test_estimated_time_increases_with_balancing():
    baseline_seconds, oversampled_seconds = (
        make_experiment(name).estimate_cost(CLASS_COUNTS).seconds for name in ("none", "oversample")
    )
    assert oversampled_seconds == pytest.approx(1.8 * baseline_seconds)
    assert (
        make_experiment({"dcgan": TINY_GAN}).estimate_cost(CLASS_COUNTS).seconds
        > oversampled_seconds
    )
    assert make_experiment("m2m").estimate_cost(CLASS_COUNTS).seconds > 2 * baseline_seconds


def test_study_exceeding_disk_or_memory_is_rejected(monkeypatch):
    with pytest.raises(UserError, match="GB of disk"):
        check_study_cost(
            {"a": make_experiment()}, CLASS_COUNTS, SplitSettings(), store_bytes=10**16
        )
    monkeypatch.setattr(cost, "get_available_memory", lambda: 1000)
    with pytest.raises(UserError, match=r"One fold of 'a' needs about .* of memory"):
        check_study_cost({"a": make_experiment()}, CLASS_COUNTS, SplitSettings(), store_bytes=0)


def test_incompatible_balancer_and_model_are_rejected():
    with pytest.raises(
        ValueError, match="m2m produces images and batch hook, and this model cannot use batch hook"
    ):
        Experiment(preprocess="raw", balance="m2m", model={"features": ["resnet18"]})
