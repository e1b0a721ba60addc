"""The contract of a preprocessing step, and chains of steps."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from plantflow.images.arrays import ImageArray
from plantflow.runtime.options import Method
from plantflow.runtime.registry import Registry


class LeafNotFoundError(Exception):
    """A step found no leaf to segment. The chain continues with the step's input."""


class Step(Method):
    """A stateless function of one image, so all folds can share its results."""

    @abstractmethod
    def __call__(self, image: ImageArray) -> ImageArray:
        """Map read-only RGB bytes of shape (height, width, 3) to RGB bytes of any size."""

    @property
    def view_count(self) -> int:
        """The number of additional training views that this step creates of each image."""
        return 0

    def create_view(self, image: ImageArray, rng: np.random.Generator) -> ImageArray:
        """Return one training view. All its randomness must come from `rng`."""
        return image


STEPS = Registry[Step]("preprocessing step", Step)
Chain = tuple[Annotated[Step, STEPS], ...]


def run_chain(chain: Sequence[Step], image: ImageArray) -> tuple[ImageArray, bool]:
    """Return the result, and whether any step found no leaf."""
    is_leaf_missing = False
    for step in chain:
        try:
            image = step(image)
        except LeafNotFoundError:
            is_leaf_missing = True
    return image, is_leaf_missing


def apply_chain(chain: Sequence[Step], image: ImageArray) -> ImageArray:
    return run_chain(chain, image)[0]


def count_views(chain: Sequence[Step]) -> int:
    return sum(step.view_count for step in chain)


def make_view(chain: Sequence[Step], image: ImageArray, view_index: int, seed: int) -> ImageArray:
    """Run the chain, with the step that owns `view_index` creating that view."""
    step_index = [i for i, step in enumerate(chain) for _ in range(step.view_count)][view_index]
    rng = np.random.default_rng([seed, view_index])
    view = chain[step_index].create_view(apply_chain(chain[:step_index], image), rng)
    return apply_chain(chain[step_index + 1 :], view)
