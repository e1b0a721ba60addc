"""Replaying a function as a CUDA graph, so that the GPU does not wait for Python."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from plantflow.runtime.errors import get_first_line
from plantflow.runtime.progress import log_message

# PyTorch allows one capture at a time in a process.
_CAPTURE_LOCK = threading.RLock()


class CudaGraph:
    """Runs a function directly once, captures it on the second call, and replays it from then on.

    The function must not synchronize with the host or draw random numbers. Whatever changes
    between calls must be an input, or a tensor that is updated in place. Inputs of other shapes
    start a new capture. If the capture fails, or `enabled` is false, each call runs the function.
    """

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._graph: torch.cuda.CUDAGraph | None = None
        self._signature: object = None
        self._inputs: list[Tensor] = []
        self._output: Any = None

    def run[R](self, function: Callable[..., R], *inputs: Tensor) -> R:
        """Return `function(*inputs)`. The next call overwrites the tensors that it returns.

        `function` is not stored, which avoids a reference cycle with its owner.
        """
        signature = [(tensor.shape, tensor.dtype) for tensor in inputs]
        if signature != self._signature:
            self._release()
            # This call creates the optimizer's state and selects the kernels.
            output = function(*inputs)
            self._signature = signature
            return output
        if self.enabled and not self._graph:
            self._capture(function, inputs)
        if not self._graph:
            return function(*inputs)
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._output

    def _capture(self, function: Callable[..., Any], inputs: tuple[Tensor, ...]) -> None:
        with _CAPTURE_LOCK:
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
            try:
                self._inputs = [tensor.clone() for tensor in inputs]
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    self._output = function(*self._inputs)
                self._graph = graph
            except RuntimeError as error:
                self.enabled = False
                cause = get_first_line(error.__context__ or error)
                log_message(
                    f"CUDA graph capture failed ({cause}). Continuing without it, more slowly."
                )

    def _release(self) -> None:
        if self._graph:
            with _CAPTURE_LOCK:
                self._graph, self._inputs, self._output = None, [], None

    def __del__(self) -> None:
        self._release()


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
