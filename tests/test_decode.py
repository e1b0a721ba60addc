import io

import numpy as np
import pytest
from PIL import Image

from plantflow.images import decode
from plantflow.images.decode import FORMATS, InvalidImageError, decode_image

TEST_PATTERN = np.zeros((64, 96, 3), np.uint8)
TEST_PATTERN[:32, :48], TEST_PATTERN[:32, 48:], TEST_PATTERN[32:, :48] = (
    (200, 30, 30),
    (30, 200, 30),
    (30, 30, 200),
)


def encode_image(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def assert_decodes_to(content, expected):
    image = decode_image(content, 64).image
    assert image.shape == expected.shape
    assert np.abs(image - expected.astype(int)).mean() < 4


@pytest.mark.parametrize("format", FORMATS)
def test_each_supported_format_is_decoded(format):
    assert_decodes_to(encode_image(Image.fromarray(TEST_PATTERN), format), TEST_PATTERN)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied_once(format, orientation, quarter_turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert_decodes_to(
        encode_image(
            Image.fromarray(np.rot90(TEST_PATTERN, quarter_turns)), format, exif=exif.tobytes()
        ),
        TEST_PATTERN,
    )


@pytest.mark.parametrize(("mode", "format"), [("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "JPEG")])
def test_color_modes_are_converted_to_rgb(mode, format):
    image = Image.fromarray(TEST_PATTERN).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_decodes_to(encode_image(image, format), TEST_PATTERN)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_8_and_16_bit_grayscale_is_converted_to_rgb(format, scale):
    assert_decodes_to(
        encode_image(Image.fromarray(TEST_PATTERN[..., 0] * scale), format),
        TEST_PATTERN[..., [0, 0, 0]],
    )


def test_transparent_pixels_are_white():
    assert (
        decode_image(encode_image(Image.new("RGBA", (9, 9), (9, 9, 9, 0)), "PNG"), 32).image.min()
        == 255
    )


@pytest.mark.parametrize(
    ("size", "shape"), [((1, 1), (32, 32)), ((4000, 2), (32, 96)), ((300, 600), (64, 32))]
)
def test_shorter_edge_is_resized_and_aspect_ratio_is_capped(size, shape):
    assert decode_image(encode_image(Image.new("RGB", size), "JPEG"), 32).image.shape == (*shape, 3)


NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (99, 99, 3), np.uint8))


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"", "empty"),
        (b"<html>", "unreadable"),
        (encode_image(NOISE, "JPEG")[:3000], "cut_off"),
        (encode_image(NOISE, "PNG")[:3000], "cut_off"),
    ],
    ids=["empty", "text", "jpeg", "png"],
)
def test_invalid_content_raises_with_its_status(content, status):
    with pytest.raises(InvalidImageError) as exc_info:
        decode_image(content, 64)
    assert exc_info.value.status == status


def test_image_above_pixel_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(decode, "MAX_MEGAPIXELS", 1)
    with pytest.raises(InvalidImageError, match="1001 × 1000"):
        decode_image(encode_image(Image.new("1", (1001, 1000)), "PNG"), 64)
