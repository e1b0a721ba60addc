"""Principal components."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from plantflow.features.selection.base import FeatureTransformer, SelectionData, Selector
from plantflow.runtime.registry import register


@register
class Pca(Selector):
    """Projects the standardized features onto their principal components."""

    name = "pca"
    variance: float = Field(0.95, gt=0, lt=1, description="The fraction of variance to retain.")

    def check_position(self, extractor_names: Sequence[str], is_last: bool) -> None:
        if not is_last:
            raise ValueError("pca projects the features, so it must come last in `select`")

    def select_features(
        self, transformer: FeatureTransformer, data: SelectionData
    ) -> FeatureTransformer:
        from sklearn.decomposition import PCA

        pca = PCA(self.variance).fit(transformer.transform(data.features))
        # Scale to a mean variance of 1, which kernels and penalties assume of standardized
        # features.
        scale = np.sqrt(pca.explained_variance_.mean())
        return transformer.add_projection(np.ascontiguousarray(pca.components_.T / scale))
