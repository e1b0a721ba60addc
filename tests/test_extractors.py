import numpy as np
import pytest
from PIL import Image
from scipy import stats
from skimage import color, feature, measure

from plantflow.features.base import EXTRACTORS
from plantflow.features.handcrafted import HandcraftedExtractor
from plantflow.features.lbp import compute_lbp_codes
from plantflow.images.sample import draw_leaf
from plantflow.plugins.checks import check_extractor

LEAF = draw_leaf("blight", np.random.default_rng(0))
FEATURE_COUNTS = {"statistics": 14, "uniform_lbp": 59, "channel_lbp": 768, "colour": 9 * 261}
FEATURE_COUNTS |= {"rgb_histogram": 768, "hsv_histogram": 768}


def extract_features(name, image=LEAF):
    return EXTRACTORS.parse(name).load_function()(image)


@pytest.mark.parametrize(
    "name",
    [
        n
        for n, method in EXTRACTORS.builtin_classes.items()
        if issubclass(method, HandcraftedExtractor)
    ],
)
def test_handcrafted_extractor_passes_contract_checks(name):
    check_extractor(EXTRACTORS.parse(name))
    assert extract_features(name).shape == (FEATURE_COUNTS[name],)


def compute_scipy_moments(values):
    values = values.ravel() / 255
    shape = stats.skew(values), stats.kurtosis(values, fisher=False)
    return [values.mean(), values.std(), values.var(), *shape]


def test_statistics_match_scipy_and_skimage():
    gray = LEAF[..., 1]
    glcm = feature.graycomatrix(gray // 32, [1], [0], levels=8, normed=True)
    texture = [
        feature.graycoprops(glcm, name).item() for name in ("ASM", "contrast", "correlation")
    ]
    differences = np.abs(np.subtract(*np.indices((8, 8))))
    expected = [
        *compute_scipy_moments(gray),
        np.median(gray) / 255,
        measure.shannon_entropy(gray),
        np.sqrt(np.mean((gray / 255) ** 2)),
        1 - 1 / (1 + np.var(gray / 255)),
        *texture,
        (glcm[..., 0, 0] / (1 + differences)).sum(),
        feature.graycoprops(glcm, "homogeneity").item(),
    ]
    assert extract_features("statistics", np.dstack([gray] * 3)) == pytest.approx(
        expected, rel=1e-4
    )


def test_color_features_match_pillow_scipy_and_skimage():
    channels = extract_features("colour").reshape(9, 261)
    assert channels[0, :256] == pytest.approx(
        Image.fromarray(LEAF).histogram()[:256] / np.float64(256**2)
    )
    assert channels[2, 256:] == pytest.approx(compute_scipy_moments(LEAF[..., 2]), rel=1e-4)
    lab = (color.rgb2lab(LEAF) + np.array([0, 128, 128])) / (100, 255, 255)
    means = np.r_[color.rgb2hsv(LEAF).mean((0, 1)), lab.mean((0, 1))]
    assert channels[3:, 256] == pytest.approx(means, abs=0.004)


def test_lbp_codes_match_known_values():
    # Clockwise from the top left, the comparisons neighbor >= 5 give 1, 1, 0, 0, 0, 0, 1, 1.
    patch = np.array([[6, 5, 2], [7, 5, 1], [9, 3, 4]], np.uint8)
    assert compute_lbp_codes(patch).tolist() == [[0b11000011]]
    checkerboard = np.array([[9, 0, 9], [0, 5, 0], [9, 0, 9]], np.uint8)
    histograms = extract_features("channel_lbp", np.dstack([patch, checkerboard, 0 * patch]))
    assert np.flatnonzero(histograms).tolist() == [0b11000011, 256 + 0b01010101, 512 + 255]
    assert extract_features("uniform_lbp", np.dstack([patch] * 3))[:58].sum() == 1
    assert extract_features("uniform_lbp", np.dstack([checkerboard] * 3))[58] == 1
