"""Significance tests between experiments, from their scores on the same folds."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, stdtr, stdtrit

FACTORS = ("preprocess", "balance", "model")


def get_fold_scores(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the test ACA, of shape (fold_count, experiment_count)."""
    aca = metrics[(metrics.metric == "aca") & (metrics.part == "test")]
    return aca.pivot(index="fold", columns="experiment", values="value")[aca.experiment.unique()]


def run_paired_tests(differences: pd.DataFrame, size_ratios: np.ndarray | float) -> pd.DataFrame:
    """Return the mean, 95% interval and p-value of each column of per-fold `differences`.

    The corrected resampled t-test (Nadeau and Bengio, 2003) accounts for overlapping training
    splits: with k folds and sample variance s², the variance of the mean is (1/k + r) s², where r,
    from `size_ratios`, is the test split's size over the training split's. The p-values are
    adjusted for the number of columns (Holm, 1979).
    """
    fold_count, mean = len(differences), differences.mean()
    standard_error = np.sqrt((1 / fold_count + size_ratios) * differences.var())
    p = pd.Series(2 * stdtr(fold_count - 1, -(mean / standard_error).abs()), mean.index, float)
    # With zero variance the t statistic is undefined, so use the two-sided sign test.
    p = p.mask(standard_error < 1e-12, np.where(mean.abs() < 1e-12, 1, 0.5 ** (fold_count - 1)))
    adjusted_p = (p.sort_values() * np.arange(len(p), 0, -1)).cummax().clip(upper=1)
    margin = stdtrit(fold_count - 1, 0.975) * standard_error
    table = {
        "difference": mean,
        "low": mean - margin,
        "high": mean + margin,
        "p": adjusted_p[p.index],
    }
    return pd.DataFrame(table, dtype=float)


def compare_with_baseline(scores: pd.DataFrame, size_ratios: pd.Series) -> pd.DataFrame:
    """Test each column of `scores` against the first, which is the baseline."""
    baseline, *others = scores
    ratios = size_ratios[others].clip(size_ratios[baseline]).to_numpy()
    return run_paired_tests(scores[others].sub(scores[baseline], axis=0), ratios)


def compute_effects(
    scores: pd.DataFrame, experiments: Mapping[str, dict[str, Any]], size_ratios: pd.Series
) -> pd.DataFrame:
    """Test each change of one factor, averaged over the experiment pairs that differ only in it.

    A level is named after the first experiment that has it.
    """
    pairs = defaultdict(list)
    for factor in FACTORS:
        first_with_level: dict[str, str] = {}
        first_with_other_levels: dict[str, str] = {}
        for name in scores:
            level = repr(experiments[name][factor])
            other_levels = repr([experiments[name][other] for other in FACTORS if other != factor])
            changed = first_with_level.setdefault(level, name)
            base = first_with_other_levels.setdefault(other_levels, name)
            unchanged = first_with_level[repr(experiments[base][factor])]
            if changed != unchanged:
                pairs[factor, unchanged, changed].append((name, base))
    means = [np.mean([scores[a] - scores[b] for a, b in each], axis=0) for each in pairs.values()]
    differences = pd.DataFrame(dict(enumerate(means)), scores.index)
    ratios = np.array([size_ratios[np.ravel(each)].max() for each in pairs.values()])
    names = pd.DataFrame(list(pairs), columns=["factor", "as_in", "changed_as_in"], dtype="str")
    tests = run_paired_tests(differences, ratios).reset_index(drop=True)
    return names.assign(pairs=[len(p) for p in pairs.values()]).join(tests)


def run_kruskal_wallis(scores: pd.DataFrame) -> tuple[pd.Series, float]:
    """Return each experiment's mean rank among all `scores` (higher is better), and the p-value.

    With k folds, H = k Σ_e (mean_rank_e − mean_rank)² / var(ranks), which corrects for ties
    (Kruskal and Wallis, 1952).
    """
    ranks = scores.stack().rank()
    mean_ranks = ranks.groupby("experiment", sort=False).mean()
    rank_variance = ranks.var()
    statistic = (
        len(scores) * ((mean_ranks - ranks.mean()) ** 2).sum() / rank_variance
        if rank_variance
        else np.nan
    )
    return mean_ranks, float(chdtrc(len(mean_ranks) - 1, statistic))
