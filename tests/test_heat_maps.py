import cv2
import numpy as np
import pytest

from plantflow.features.base import EXTRACTORS
from plantflow.features.networks.grad_cam import compute_grad_cam
from plantflow.features.selection.base import FeatureTransformer
from plantflow.images.heat_maps import compute_occlusion_map
from plantflow.images.sample import draw_leaf
from plantflow.models.classifiers.logistic import Logistic
from tests.factories import extract_with_torch, make_feature_data


def make_leaf(seed, spot_position=None):
    image = draw_leaf("healthy", np.random.default_rng(seed))
    if spot_position is not None:
        cv2.circle(
            image, (int(spot_position[1]), int(spot_position[0])), 22, (200, 110, 30), cv2.FILLED
        )
    return image


def find_peak(heat_map):
    return (
        (np.array(np.unravel_index(heat_map.argmax(), heat_map.shape)) + 0.5) * 256 / len(heat_map)
    )


@pytest.mark.parametrize(
    ("name", "views"), [("mobilenet_v3", 4), ("convnext_22k", 1), ("dinov2_small", 1)]
)
def test_grad_cam_peaks_at_discriminative_spot(name, views):
    encoder = (
        EXTRACTORS.parse({name: {"depths": 0, "views": views}}).resolve_config(256).create_encoder()
    )
    positions = np.random.default_rng(0).integers(80, 176, (12, 2))
    images = [
        make_leaf(seed, position) for seed in range(12) for position in (None, positions[seed])
    ]
    features = extract_with_torch(encoder, images)
    transformer = FeatureTransformer.fit_standardizer(features)
    classifier = Logistic().fit(
        make_feature_data(transformer.transform(features), np.arange(24) % 2)
    )
    gradient = transformer.backpropagate_gradient(
        classifier.compute_gradient(transformer.transform(features)[0], 1), features.shape[1]
    )
    for position in ([90, 170], [170, 90]):
        heat_map = compute_grad_cam(encoder, make_leaf(99, position), gradient)
        assert find_peak(heat_map) == pytest.approx(position, abs=32)


def test_occlusion_map_peaks_at_region_that_determines_score():
    heat_map = compute_occlusion_map(
        make_leaf(0, [56, 200]), lambda images: np.array([image[..., 0].mean() for image in images])
    )
    assert find_peak(heat_map) == pytest.approx([56, 200], abs=30)
