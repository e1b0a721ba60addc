"""Images from a GAN."""

from pathlib import Path

import numpy as np
from pydantic import Field

from plantflow.balancing.base import BaseOverSampler
from plantflow.balancing.gan.settings import GanConfig
from plantflow.models.balancing_result import BalancingResult, ImageSamples, Output
from plantflow.models.base import Model
from plantflow.models.data import FitData
from plantflow.runtime.cost import Cost
from plantflow.runtime.files import link_or_copy
from plantflow.runtime.registry import register


@register
class Dcgan(GanConfig, BaseOverSampler):
    """Oversamples the minority classes with images from a class-conditional DCGAN.

    The majority classes get generated images too (`decoy` samples), and the loss is weighted so
    that generated images carry the same fraction of every class's weight. Generator artifacts, such
    as blur, are then independent of the class.
    """

    name = "dcgan"
    produces = Output.IMAGES | Output.SAMPLE_WEIGHT
    influence: float = Field(
        0.3,
        gt=0,
        lt=1,
        description="The maximum fraction of a class's weight on generated images.",
    )

    def balance(self, data: FitData, model: Model) -> BalancingResult:
        from plantflow.balancing.gan.sampling import generate_images
        from plantflow.balancing.gan.training import get_or_train_generator

        def write_generator(file: Path) -> None:
            link_or_copy(get_or_train_generator(self._settings, data.inner_split or data), file)

        class_counts = data.train.class_counts
        sample_counts, decoy_counts, generated_fraction = self._plan_samples(class_counts)
        if not sample_counts.any():
            return BalancingResult()
        classes = np.arange(len(class_counts))
        targets = np.concatenate([classes.repeat(sample_counts), classes.repeat(decoy_counts)])
        seeds = np.random.default_rng(data.seed).integers(2**62, size=len(targets))
        weights_file = data.get_or_create_artifact("generator.pt", write_generator)
        samples = ImageSamples(
            targets=targets,
            parent_indices=None,
            images=generate_images(self._settings, weights_file, targets, seeds),
            details={"seed": seeds, "decoy": np.arange(len(targets)) >= sample_counts.sum()},
        )
        class_totals = class_counts + sample_counts
        real_weights = (1 - generated_fraction) * class_totals / class_counts
        generated_weights = generated_fraction * class_totals / (sample_counts + decoy_counts)
        weights = np.concatenate([real_weights[data.train.targets], generated_weights[targets]])
        return BalancingResult(samples, weights)

    def estimate_cost(self, class_counts: np.ndarray, model: Model) -> Cost:
        from plantflow.balancing.gan.training import estimate_gan_cost

        sample_counts, decoy_counts, _ = self._plan_samples(class_counts)
        fit_cost = model.estimate_cost(class_counts.sum(), (sample_counts + decoy_counts).sum())
        return estimate_gan_cost(self._settings, class_counts.sum()) + fit_cost

    def _plan_samples(self, class_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return each class's sample and decoy counts, and the generated fraction of its weight."""
        sample_counts = self.compute_sample_counts(class_counts)
        class_totals = class_counts + sample_counts
        fraction = min(self.influence, (sample_counts / class_totals).max())
        target_counts = np.ceil(fraction * class_totals).astype(int).clip(max=sample_counts.max())
        return sample_counts, (target_counts - sample_counts).clip(0), fraction

    @property
    def _settings(self) -> GanConfig:
        return GanConfig(**self.model_dump(include=set(GanConfig.model_fields)))
