"""Flip augmentation."""

import numpy as np

from plantflow.balancing.base import BaseOverSampler
from plantflow.images.arrays import ImageArray, ImageIdentity, ImageSequence
from plantflow.models.balancing_result import BalancingResult, ImageSamples, Output
from plantflow.models.base import Model
from plantflow.models.data import FitData
from plantflow.runtime.code_fingerprint import compute_cache_key
from plantflow.runtime.registry import register

_FLIP_AXES = {"horizontal": (1,), "vertical": (0,), "both": (0, 1)}


@register
class FlipOverSampler(BaseOverSampler):
    """Adds mirrored images: horizontally, then vertically, then both, and then over again."""

    name = "flip"
    produces = Output.IMAGES

    def balance(self, data: FitData, model: Model) -> BalancingResult:
        parent_indices, repeat_counts = self.choose_parents(data)
        parents = data.train[parent_indices]
        parent_images = parents.images
        flips = np.array(list(_FLIP_AXES), object)[repeat_counts % len(_FLIP_AXES)]

        def get_flipped_image(index: int) -> ImageArray:
            return np.flip(parent_images.get_image(index), _FLIP_AXES[flips[index]]).copy()

        # With an identity, a flip's features are computed once for all folds.
        cache_key = compute_cache_key(__name__, parents.image_store.cache_key)
        identity = ImageIdentity(parents.table.id.to_numpy() + "#" + flips, cache_key)
        samples = ImageSamples(
            targets=parents.targets,
            parent_indices=parent_indices,
            images=ImageSequence(len(parents), get_flipped_image, identity),
            details={"flip": flips},
        )
        return BalancingResult(samples)
