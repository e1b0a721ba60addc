"""Diagnosing images with an exported model."""

from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from threadpoolctl import threadpool_limits

from plantflow.images.arrays import ImageArray, ImageSequence
from plantflow.images.decode import InvalidImageError
from plantflow.images.heat_maps import overlay_heat_map
from plantflow.inference.config import read_model_config, verify_model
from plantflow.inference.inputs import ImageInput, InputImage, list_input_images
from plantflow.inference.ood import OodDetector
from plantflow.models.fitted import SavedModel
from plantflow.models.pipeline import FeaturePipeline
from plantflow.preprocessing.base import apply_chain
from plantflow.runtime.context import get_context
from plantflow.runtime.errors import UserError
from plantflow.runtime.parallel import map_in_threads
from plantflow.runtime.progress import track_progress
from plantflow.tasks.factory import create_task


@dataclass(frozen=True)
class Diagnosis:
    """The result for one image. `predicted` and `confidence` are None unless `status` is `ok`."""

    path: str
    predicted: str | None
    confidence: float | None
    status: str = "ok"
    reason: str | None = None


class Predictor:
    """An exported model. It runs on the CPU, and imports neither torch, DVC nor Prefect.

    Args:
        folder: The model's directory.
        plugins: A directory of plug-in files that may be run, if the model needs any.

    Example:
        >>> Predictor("model").predict("new-leaves", ["a.jpg", pil_image, rgb_array])
    """

    def __init__(self, folder: str | Path = "model", plugins: str | Path | None = None) -> None:
        directory, plugin_directory = Path(folder), Path(plugins).resolve() if plugins else None
        with replace(get_context(), plugin_directory=plugin_directory).activate():
            self.config = read_model_config(directory)
        verify_model(directory)
        self.task = create_task(self.config.classes)
        saved_model = SavedModel(self.config.features, classifier=self.config.classifier)
        try:
            self.model = FeaturePipeline.load(directory, saved_model)
            self._ood_detector = OodDetector.load(directory)
        except (ValueError, TypeError, KeyError, EOFError, BadZipFile, FileNotFoundError) as error:
            raise UserError(
                f"The model in {directory} is corrupt; copy it again. ({error})"
            ) from None

    def predict(self, *inputs: ImageInput) -> list[Diagnosis]:
        """Return one diagnosis per image, in order.

        An input is an image file, a directory, a zip archive, a PIL image, an RGB array of bytes
        with shape (height, width, 3) or (image_count, height, width, 3), or a list of these.
        """
        images = list_input_images(inputs)
        with threadpool_limits(1):
            diagnoses = map_in_threads(self._diagnose_image, images)
            return list(track_progress(diagnoses, "Predicting", len(images)))

    def heat_map(self, path: ImageInput) -> ImageArray:
        """Return the image as an RGB array, bright where occluding it weakens the prediction."""
        if len(images := list_input_images(path)) != 1:
            raise UserError(f"heat_map takes one image, got {len(images)}.")
        image = images[0].load(self.config.size)
        preprocessed = self.preprocess_images(ImageSequence.from_arrays([image]))
        class_index = int(self.model.predict_proba(preprocessed).argmax())
        heat_map = self.model.compute_heat_map(preprocessed.get_image(0), class_index)
        return overlay_heat_map(image, heat_map.values)

    def preprocess_images(self, images: ImageSequence) -> ImageSequence:
        """Map decoded images to the input of `model`."""
        chain = self.config.preprocess
        return ImageSequence(len(images), lambda index: apply_chain(chain, images.get_image(index)))

    def predict_calibrated(self, images: ImageSequence) -> tuple[np.ndarray, np.ndarray]:
        """Return probabilities (image_count, class_count), and an in-distribution mask."""
        probabilities, embeddings = self.model.predict_with_embeddings(
            self.preprocess_images(images)
        )
        calibrated = self.task.apply_temperature(probabilities, self.config.temperature)
        return calibrated, self._ood_detector.is_in_distribution(embeddings)

    def _diagnose_image(self, image: InputImage) -> Diagnosis:
        try:
            pixels = image.load(self.config.size)
        except InvalidImageError as error:
            return Diagnosis(image.name, None, None, error.status, str(error))
        except MemoryError:
            return Diagnosis(image.name, None, None, "too_large", "it does not fit in memory")
        probabilities, is_known = self.predict_calibrated(ImageSequence.from_arrays([pixels]))
        if not is_known[0]:
            return Diagnosis(image.name, None, None, "unknown", "it is unlike the training photos")
        (label,) = self.task.decode_targets(self.task.decide_targets(probabilities))
        return Diagnosis(
            image.name, str(label), float(self.task.compute_confidence(probabilities)[0])
        )
