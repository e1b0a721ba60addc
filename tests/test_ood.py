import numpy as np
import pytest

from plantflow.inference.ood import OodDetector

FEATURE_COUNT = 60


def draw_embeddings(rng, class_index, group_count, shot_count=1):
    """Return shots of leaves. Each class is more varied than the one before."""
    leaves = rng.normal(0, 1 + 0.3 * class_index, (group_count, FEATURE_COUNT))
    leaves[:, class_index] += 6
    return leaves.repeat(shot_count, 0) + rng.normal(
        0, 0.1, (group_count * shot_count, FEATURE_COUNT)
    )


def draw_strays(rng, count):
    return rng.normal(4, 1, (count, FEATURE_COUNT))


@pytest.mark.parametrize("stray_count", [0, 1, 3])
def test_detector_accepts_every_class_and_rejects_strays_that_it_was_trained_on(stray_count):
    rng, group_counts = np.random.default_rng(0), [60, 14, 4]
    blocks = [draw_embeddings(rng, index, count, 4) for index, count in enumerate(group_counts)]
    strata = np.r_[np.arange(3).repeat(4 * np.array(group_counts)), [0] * stray_count]
    groups = np.r_[np.arange(sum(group_counts)).repeat(4), -1 - np.arange(stray_count)]
    detector = OodDetector.fit(np.vstack([*blocks, draw_strays(rng, stray_count)]), strata, groups)
    for class_index in range(3):
        assert detector.is_in_distribution(draw_embeddings(rng, class_index, 300)).mean() >= 0.94
    assert not detector.is_in_distribution(draw_strays(rng, 100)).any()


def test_detector_with_a_single_group_accepts_everything():
    embeddings = draw_embeddings(np.random.default_rng(0), 0, 6)
    detector = OodDetector.fit(embeddings, np.arange(6) % 2, np.zeros(6))
    assert detector.is_in_distribution(embeddings + 100).all()
