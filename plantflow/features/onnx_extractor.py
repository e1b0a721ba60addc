"""Features from a network in an ONNX file, which needs no torch."""

from pathlib import Path
from typing import Self

from pydantic import Field

from plantflow.features.base import ExtractFunction, Extractor
from plantflow.images.arrays import resize_to_square
from plantflow.runtime.onnx_session import OnnxSession


class OnnxExtractor(Extractor):
    """How a network appears in an exported model. params.yaml cannot name it."""

    name = "onnx"
    file: str = Field(description="The graph, from a square image to `features`.")

    def load_function(self) -> ExtractFunction:
        session = OnnxSession(Path(self.file))
        image_size = session.input_shape[1]
        return lambda image: session(resize_to_square(image, image_size)[None], "features")[0]

    def bind_directory(self, model_directory: Path) -> Self:
        return self.model_copy(update={"file": str(model_directory / Path(self.file).name)})
