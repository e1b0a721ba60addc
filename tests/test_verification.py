"""The check of an exported model against the fitted one."""

import numpy as np
import pytest

from plantflow.inference.verification import ReferenceOutputs
from plantflow.models.fitted import EmbeddingModel
from plantflow.runtime.errors import UserError

FEATURES = np.array([[-0.01, 1], [1, -1]])


class Stump(EmbeddingModel):
    """Its images are their own features."""

    save = None

    def embed_images(self, images):
        return images

    def classify_embeddings(self, embeddings):
        return np.eye(2)[(embeddings[:, 0] > 0).astype(int)]


STUMP = Stump()


def create_reference(is_continuous=False, probabilities=((1, 0), (0, 1))):
    ids, scale = np.array(["a", "b"]), np.ones(2)
    return ReferenceOutputs(ids, FEATURES, np.array(probabilities), scale, 0.1, is_continuous)


def test_rounding_across_a_threshold_passes_only_for_a_discontinuous_classifier():
    create_reference().verify(STUMP, FEATURES + 0.02)
    with pytest.raises(UserError, match=r"probabilities, by 1 where 0\.1"):
        create_reference(is_continuous=True).verify(STUMP, FEATURES + 0.02)


@pytest.mark.parametrize("features", [FEATURES + 0.5, FEATURES * np.nan])
def test_other_features_fail(features):
    with pytest.raises(UserError, match="standardized features"):
        create_reference().verify(STUMP, features)


def test_another_classifier_fails():
    with pytest.raises(UserError, match="classifier"):
        create_reference(probabilities=[[0.99, 0.01], [0, 1]]).verify(STUMP, FEATURES)
