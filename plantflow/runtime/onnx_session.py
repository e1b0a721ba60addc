"""Running and quantizing ONNX graphs."""

import logging
from pathlib import Path

import numpy as np

from plantflow.runtime.errors import UserError


class OnnxSession:
    """A graph with one input. It runs on the calling thread, and many threads may call it."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base class
            raise UserError(f"{path} is missing or corrupt; copy it again. ({error})") from None
        (self._input,) = self._session.get_inputs()

    @property
    def input_shape(self) -> list[int]:
        return self._input.shape

    def __call__(self, batch: np.ndarray, output: str) -> np.ndarray:
        return self._session.run([output], {self._input.name: batch})[0]


def quantize_graph(file: Path) -> None:
    """Quantize the linear layers of the graph in `file` to 8 bits, in place.

    Quantization is dynamic, so it needs no calibration images. Fake quantization in PyTorch
    simulates it.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # hides the advice to optimize first, which a session does
    try:
        # `reduce_range` uses 7-bit weights, since 8-bit products saturate on a CPU without VNNI.
        quantize_dynamic(onnx.load(file), file, ["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)
