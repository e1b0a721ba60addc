"""Preview images. They are encoded from pixels, so they contain no metadata."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from plantflow.images.arrays import ImageArray, resize_to_square

_GAP_PIXELS = 3


def make_contact_sheet(rows: Sequence[Iterable[ImageArray]], tile_size: int) -> ImageArray:
    """Return a grid with one row per item of `rows`, of tiles `tile_size` pixels square."""
    tiles = [[resize_to_square(image, tile_size) for image in row] for row in rows]
    stride = tile_size + _GAP_PIXELS
    sheet = np.full((len(tiles) * stride, max(map(len, tiles)) * stride, 3), 255, np.uint8)
    for y, row in enumerate(tiles):
        for x, tile in enumerate(row):
            sheet[y * stride : y * stride + tile_size, x * stride : x * stride + tile_size] = tile
    return sheet[:-_GAP_PIXELS, :-_GAP_PIXELS]


def encode_jpeg(image: ImageArray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=82)
    return buffer.getvalue()
