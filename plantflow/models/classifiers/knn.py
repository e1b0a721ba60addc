"""The k-nearest-neighbors classifier."""

from typing import Any, Literal

from pydantic import Field

from plantflow.models.classifiers.array_models import NeighborVote
from plantflow.models.classifiers.base import FeatureData, SklearnClassifier
from plantflow.runtime.registry import register


@register
class Knn(SklearnClassifier):
    """A vote among the nearest training images."""

    name = "knn"
    array_class = NeighborVote
    presets = {
        "fine_knn": {"neighbours": 1},
        "medium_knn": {},
        "cosine_knn": {"metric": "cosine"},
        "weighted_knn": {"weighted": True},
    }
    neighbours: int = Field(10, ge=1, description="The number of neighbors.")
    metric: Literal["euclidean", "cosine"] = Field("euclidean", description="The distance metric.")
    weighted: bool = Field(False, description="Weight votes by the inverse squared distance.")

    def create_estimator(self, data: FeatureData) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        is_squared = self.weighted and self.metric == "euclidean"  # cosine is already quadratic
        return KNeighborsClassifier(
            min(self.neighbours, len(data.features)),
            weights="distance" if self.weighted else "uniform",
            metric="sqeuclidean" if is_squared else self.metric,
            algorithm="brute",
        )
