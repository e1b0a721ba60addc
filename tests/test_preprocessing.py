import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from skimage.color import deltaE_cie76, rgb2lab
from skimage.restoration import denoise_wavelet

from plantflow.images.sample import draw_leaf
from plantflow.plugins.checks import check_step
from plantflow.preprocessing.base import STEPS, apply_chain, make_view, run_chain
from plantflow.preprocessing.lesions import fit_symptom_colors, measure_severity
from plantflow.preprocessing.masks import compute_edge_mask, compute_leaf_mask

LEAF = draw_leaf("rust", np.random.default_rng(0))[:200]
LEAF.flags.writeable = False


@pytest.mark.parametrize("name", STEPS.builtin_classes)
def test_step_meets_contract_and_preserves_shape(name):
    step = STEPS.parse(name)
    result = make_view([step], LEAF, 0, seed=1) if step.view_count else step(LEAF)
    assert (result.shape, result.dtype) == (LEAF.shape, np.uint8)
    assert not np.array_equal(result, LEAF)
    check_step(step)
    assert apply_chain([step], np.zeros((32, 32, 3), np.uint8)).shape == (32, 32, 3)


def test_sharpen_matches_pillow():
    expected = np.asarray(ImageEnhance.Sharpness(Image.fromarray(LEAF)).enhance(4), int)
    difference = np.abs(STEPS.parse("sharpen")(LEAF) - expected)[1:-1, 1:-1]
    assert difference.max() <= 3  # Pillow rounds the smoothed image before it multiplies


@pytest.mark.parametrize("name", ["clahe", "ahe", "equalise"])
def test_equalization_increases_contrast_and_preserves_chroma(name):
    before, after = (
        cv2.cvtColor(image, cv2.COLOR_RGB2Lab).astype(float)
        for image in (LEAF, STEPS.parse(name)(LEAF))
    )
    assert after[..., 0].std() > 1.1 * before[..., 0].std()
    assert np.median(np.abs(after - before)[..., 1:]) <= 1


def test_grayscale_uses_published_channel_weights():
    assert STEPS.parse("grey")(np.array([[[90, 120, 60]]], np.uint8)).tolist() == [[[100] * 3]]


def test_denoise_matches_scikit_image():
    noisy = (LEAF[..., 1] + np.random.default_rng(0).normal(20, 8, LEAF.shape[:2])).clip(0, 255)
    gray = noisy.astype(np.uint8)
    expected = denoise_wavelet(gray / 255, wavelet="haar", wavelet_levels=3, method="VisuShrink")
    result = STEPS.parse("denoise")(np.dstack([gray] * 3))[..., 0]
    assert np.abs(result - 255 * expected).max() <= 1


def test_delta_e_matches_scikit_image():
    colors = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    distance = deltaE_cie76(rgb2lab(colors), rgb2lab(np.array([[[0xC8, 0x90, 0x2A]]], np.uint8)))
    is_retained = STEPS.parse({"delta_e": {"colours": ["#c8902a"], "tolerance": 25}})(colors).any(
        axis=2
    )
    assert (distance < 23).sum() > 100
    assert is_retained[distance < 23].all()
    assert not is_retained[distance > 27].any()


def make_leaf_image(background):
    image = np.broadcast_to(background, (200, 260, 3)).astype(np.uint8, order="C")
    leaf_mask = cv2.ellipse(np.zeros((200, 260), np.uint8), (130, 100), (75, 50), 20, 0, 360, 1, -1)
    image[leaf_mask > 0] = (60, 125, 45)
    return image, leaf_mask


def compute_iou(mask, expected_mask):
    return (mask & expected_mask).sum() / (mask | expected_mask).sum()


@pytest.mark.parametrize("compute_mask", [compute_leaf_mask, compute_edge_mask])
def test_leaf_is_segmented_on_uniform_background(compute_mask):
    image, leaf_mask = make_leaf_image((225, 220, 215))
    assert compute_iou(compute_mask(image), leaf_mask) > 0.95


def test_leaf_is_segmented_on_green_background():
    color_grid = np.random.default_rng(0).uniform((70, 60, 0), (170, 190, 140), (14, 18, 3))
    image, leaf_mask = make_leaf_image(cv2.resize(color_grid, (260, 200)))
    assert compute_iou(compute_leaf_mask(image), leaf_mask) > 0.9


def test_edge_mask_excludes_occluder():
    image, leaf_mask = make_leaf_image((235, 235, 235))
    image[130:, 3:-3], image[3:, 3:50], image[3:, 215:-3] = [(190, 120, 100)] * 3
    cv2.rectangle(image, (3, 3), (256, 199), (190, 120, 100), 2)
    leaf_mask[130:] = 0
    assert compute_iou(compute_edge_mask(image), leaf_mask) > 0.9


def test_image_without_leaf_is_unchanged_and_flagged():
    uniform_image = np.full((64, 64, 3), 180, np.uint8)
    image, is_leaf_missing = run_chain([STEPS.parse("remove_background")], uniform_image)
    assert is_leaf_missing
    assert np.array_equal(image, uniform_image)


def test_severity_and_fitted_color_match_synthetic_lesion():
    image, leaf_mask = make_leaf_image((225, 220, 215))
    assert measure_severity(image) == 0
    image[85:115, 110:150] = (150, 90, 30)
    assert measure_severity(image) == pytest.approx(1200 / leaf_mask.sum(), abs=0.01)
    (color,) = fit_symptom_colors([image], 1)
    assert list(bytes.fromhex(color[1:])) == pytest.approx([150, 90, 30], abs=10)
