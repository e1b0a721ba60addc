"""What `Predictor` accepts: paths, PIL images, arrays, and lists of these."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from plantflow.images.arrays import ImageArray
from plantflow.images.decode import InvalidImageError, convert_image, decode_image
from plantflow.images.scan import MAX_FILE_GB, DirectorySource, escape_path, open_source
from plantflow.runtime.errors import UserError


@dataclass(frozen=True)
class InputImage:
    name: str
    load: Callable[[int], ImageArray]  # takes the length of the shorter side


type ImageInput = str | os.PathLike | Image.Image | np.ndarray | InputImage | Iterable[ImageInput]


def list_input_images(inputs: ImageInput) -> list[InputImage]:
    """Return one entry per image. Those in memory are named by their index: `<image 0>`."""
    return [
        item
        if isinstance(item, InputImage)
        else InputImage(f"<image {index}>", partial(convert_image, item))
        for index, item in enumerate(_flatten_inputs(inputs))
    ]


def _flatten_inputs(item: object) -> Iterator[InputImage | Image.Image]:
    match item:
        case InputImage():
            yield item
        case Image.Image():
            yield item.copy()  # loaded now, since a lazy image cannot be read by several threads
        case str() | os.PathLike():
            yield from _list_files(Path(item))
        case np.ndarray() if item.dtype.kind not in "OU" and item.ndim != 4:
            yield _convert_array(item)
        case Iterable() if not isinstance(item, bytes):
            for element in item:
                yield from _flatten_inputs(element)
        case _:
            raise UserError(
                f"Cannot predict on a {type(item).__name__}. Pass a path, a PIL image, an array "
                "or a list of these."
            )


def _convert_array(array: np.ndarray) -> Image.Image:
    has_image_shape = array.size and (array.ndim == 2 or array.shape[2:] in ((3,), (4,)))
    if array.dtype != np.uint8 or not has_image_shape:
        raise UserError(
            "An image array must be uint8 of shape (height, width), (height, width, 3) or "
            f"(height, width, 4), got {array.dtype} of shape {array.shape}."
        )
    return Image.fromarray(array)


def _list_files(path: Path) -> Iterator[InputImage]:
    source = (
        open_source(path)
        if path.is_dir() or (path.suffix.lower() == ".zip" and path.exists())
        else None
    )
    if not path.exists() or (source and not source.image_paths):
        raise UserError(f"There is no image at {path}. Check the path.")
    if not source:
        yield InputImage(escape_path(str(path)), partial(_load_file, path, None))
    for name in source.image_paths if source else ():
        yield InputImage(escape_path(str(path / name)), partial(_load_file, name, source))


def _load_file(path: Path | str, source: DirectorySource | None, size: int) -> ImageArray:
    try:
        byte_count = source.get_size(str(path)) if source else Path(path).stat().st_size
        if byte_count > MAX_FILE_GB * 1e9:
            raise InvalidImageError("too_large", f"the file exceeds {MAX_FILE_GB} GB")
        content = source.read_bytes(str(path)) if source else Path(path).read_bytes()
    except OSError as error:  # one file must not lose the whole batch
        raise InvalidImageError("unreadable", error.strerror or str(error)) from None
    return decode_image(content, size).image
