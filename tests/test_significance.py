import numpy as np
import pandas as pd
import pytest
from scipy import stats

from plantflow.evaluation import significance
from plantflow.evaluation.calibration import compute_calibration_scores, fit_temperature
from plantflow.evaluation.detection import compute_detection_scores, find_healthy_classes
from plantflow.evaluation.experiment import Experiment
from plantflow.stages import evaluate
from plantflow.tasks.multiclass import compute_softmax
from tests.factories import make_predictions

FROZEN = {"features": ["colour"]}


def make_fold_table(**columns):
    return pd.DataFrame(columns).rename_axis(index="fold", columns="experiment")


def test_paired_test_applies_nadeau_bengio_and_holm_corrections():
    rng = np.random.default_rng(0)
    differences = make_fold_table(
        a=rng.normal(0.03, 0.02, 10), b=rng.normal(0.025, 0.02, 10), c=0.0
    )
    t = stats.ttest_1samp(differences[["a", "b"]], 0).statistic / np.sqrt(1 + 10 / 9)
    expected = [*(2 * stats.t.sf(np.abs(t), 9) * [3, 2]).clip(max=1), 1]
    assert significance.run_paired_tests(differences, 1 / 9).p.tolist() == pytest.approx(expected)


def test_single_fold_has_nan_p_value():
    assert significance.run_paired_tests(make_fold_table(a=[0.5]), 0.1).p.isna().all()


def test_effects_are_estimated_per_factor():
    base = np.random.default_rng(0).normal(0.8, 0.05, 10)
    scores = make_fold_table(plain=base, smote=base + 0.03, sharp=base - 0.01, both=base + 0.04)
    levels = [("raw", "none"), ("raw", "smote"), ("sharp", "none"), ("sharp", "smote")]
    experiments = {
        name: {"preprocess": chain, "balance": balance, "model": "m"}
        for name, (chain, balance) in zip(scores, levels, strict=True)
    }
    effects = significance.compute_effects(
        scores, experiments, pd.Series(0.1, scores.columns)
    ).set_index("factor")
    assert effects.difference.to_dict() == pytest.approx({"preprocess": 0, "balance": 0.04})
    assert effects.pairs.tolist() == [2, 2]


def test_kruskal_wallis_matches_scipy():
    scores = make_fold_table(
        a=[0.7, 0.8, 0.8, 0.75], b=[0.8, 0.9, 0.85, 0.95], c=[0.6, 0.7, 0.9, 0.5]
    )
    ranks, p = significance.run_kruskal_wallis(scores)
    assert p == pytest.approx(stats.kruskal(*scores.to_numpy().T).pvalue)
    assert ranks.idxmax() == "b"


def make_overconfident_predictions(count, seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5, (count, 3))
    labels = np.array(list("abc"))[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    return make_predictions(labels, compute_softmax(3 * logits)).assign(fold=0)


def test_temperature_is_fitted_on_validation_only():
    validation, test = (
        make_overconfident_predictions(3000, 0).assign(part="validation"),
        make_overconfident_predictions(3000, 1),
    )
    assert fit_temperature(validation) == pytest.approx(3, rel=0.1)
    scores = compute_calibration_scores(pd.concat([validation, test.assign(part="test")]))
    assert scores["ece"] < 0.03 < 0.15 < scores["ece_uncalibrated"]
    assert scores["brier"] < scores["brier_uncalibrated"]
    without_validation = compute_calibration_scores(test.assign(part="test"))
    assert without_validation["ece"] == pytest.approx(
        without_validation["ece_uncalibrated"], abs=1e-3
    )


def test_detection_counts_wrong_disease_as_true_positive():
    assert find_healthy_classes(["Potato___healthy", "Unhealthy", "rust"], None) == [
        "Potato___healthy"
    ]
    scores = compute_detection_scores(
        make_predictions(list("aabbcc"), np.eye(3)[[0, 1, 2, 1, 2, 0]]), ["a"]
    )
    assert scores == {"diseased_found": 0.75, "healthy_cleared": 0.5, "detection_aca": 0.625}


def test_negated_class_names_are_not_healthy():
    healthy = ["Lebanon healthy", "melon_healthy", "TomatoHealthy"]
    others = ["not_healthy", "non-healthy", "Not Healthy", "LeafNotHealthy", "nonhealthy"]
    assert find_healthy_classes(healthy + others, None) == healthy


def test_comparison_uses_the_smaller_training_split_of_its_pair():
    scores = make_fold_table(frozen=0.0, other=np.arange(5.0), tuned=np.arange(5.0))
    experiments = {
        name: Experiment(preprocess="raw", model=model)
        for name, model in zip(scores, [FROZEN, FROZEN, {"finetune": "resnet18"}], strict=True)
    }
    parts = ["test"] * 20 + ["validation"] * 20
    predictions = pd.DataFrame({"experiment": "frozen", "fold": 0, "part": parts})
    ratios = evaluate.compute_size_ratios(predictions, experiments, image_count=100)
    assert ratios.tolist() == pytest.approx([20 / 80, 20 / 80, 20 / 60])
    tests = significance.compare_with_baseline(scores, ratios)
    expected = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + np.array([1 / 4, 1 / 3])) * 2.5)
    assert (tests.high - tests.difference).tolist() == pytest.approx(expected)


def test_smote_with_fine_tuning_has_an_effect_row():
    experiments = {
        balance: Experiment(preprocess="raw", balance=balance, model={"finetune": "resnet18"})
        for balance in ("none", "smote")
    }
    scores = make_fold_table(none=[0.5, 0.6], smote=[0.6, 0.8])
    effects = significance.compute_effects(
        scores, evaluate.list_factors(experiments), pd.Series(0.1, scores.columns)
    )
    assert effects[["factor", "as_in", "changed_as_in"]].to_numpy().tolist() == [
        ["balance", "none", "smote"]
    ]
