"""The feature-fusion paper's two rules on mean values."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from plantflow.features.selection.base import FeatureTransformer, SelectionData, Selector
from plantflow.runtime.errors import format_unknown_name
from plantflow.runtime.registry import register


@register
class MeanThreshold(Selector):
    """Drops those features of one extractor whose absolute mean is below a threshold.

    The threshold is the mean of these means, excluding the largest 2%: a few moments would
    otherwise dominate thousands of histogram bins.
    """

    name = "mean_threshold"
    of: str = Field("colour", description="The extractor whose features are filtered.")

    def check_position(self, extractor_names: Sequence[str], is_last: bool) -> None:
        if self.of not in extractor_names:
            raise ValueError(
                f"mean_threshold: {format_unknown_name('extractor', self.of, extractor_names)}"
            )

    def select_features(
        self, transformer: FeatureTransformer, data: SelectionData
    ) -> FeatureTransformer:
        extractor_indices = data.extractor_indices[transformer.columns]
        is_candidate = np.array(data.extractor_names)[extractor_indices] == self.of
        means = np.sort(np.abs(transformer.mean[is_candidate]))
        threshold = means[: len(means) - len(means) // 50].mean() if len(means) else 0
        return transformer.select_columns(~is_candidate | (np.abs(transformer.mean) >= threshold))


@register
class MaxMeanFusion(Selector):
    """Concatenates the extractors' features in descending order of their mean value."""

    name = "max_mean_fusion"

    def select_features(
        self, transformer: FeatureTransformer, data: SelectionData
    ) -> FeatureTransformer:
        extractor_indices = data.extractor_indices[transformer.columns]
        means = np.bincount(extractor_indices, transformer.mean) / np.bincount(
            extractor_indices
        ).clip(1)
        return transformer.select_columns(np.argsort(-means[extractor_indices], kind="stable"))
