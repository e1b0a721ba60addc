"""SMOTE (Chawla et al., 2002) and its variants."""

from pathlib import Path

import numpy as np
from pydantic import Field

from plantflow.balancing.base import BaseOverSampler
from plantflow.models.balancing_result import BalancingResult, InterpolatedSamples, Output
from plantflow.models.base import Model
from plantflow.models.data import FitData
from plantflow.runtime.registry import register


@register
class Smote(BaseOverSampler):
    """Adds features between those of an image and a near neighbor of its class in another group.

    This is imbalanced-learn's SMOTE on standardized features, frozen or fine-tuned. A class with
    too few images for `neighbours` uses those that it has, and a single image is repeated.
    """

    name = "smote"
    produces = Output.FEATURES
    neighbours: int = Field(5, ge=1, description="The number of nearest images to choose from.")

    def balance(self, data: FitData, model: Model) -> BalancingResult:
        def write_parents(file: Path) -> None:
            from plantflow.balancing.algorithms.interpolation import choose_interpolations

            features = model.fit_featurizer(data).extract_features(data.train.images)
            sample_counts = self.compute_sample_counts(data.train.class_counts)
            options = sample_counts, self.name, self.neighbours, data.seed
            parents = choose_interpolations(
                features, data.train.targets, data.train.groups, *options
            )
            np.save(file, np.stack(parents))

        *parents, weights = np.load(data.get_or_create_artifact("parents.npy", write_parents))
        parent_indices = np.column_stack(parents).astype(int)
        samples = InterpolatedSamples(
            targets=data.train.targets[parent_indices[:, 0]],
            parent_indices=parent_indices,
            first_parent_weights=weights,
            details={"weight": weights},
        )
        return BalancingResult(samples)


@register
class BorderlineSmote(Smote):
    """SMOTE from the images that lie among other classes. A class with none gets plain SMOTE."""

    name = "borderline_smote"


@register
class Adasyn(Smote):
    """SMOTE that favors images with neighbors of other classes.

    Plain SMOTE makes up for its rounding, and fills a class that has no such image.
    """

    name = "adasyn"
