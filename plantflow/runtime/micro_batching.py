"""Splitting batches into micro-batches that fit into the GPU's memory."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from plantflow.runtime.cuda_graph import is_capturing
from plantflow.runtime.progress import log_message


class MicroBatcher:
    """Holds a micro-batch size, and halves it whenever the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run[R](self, function: Callable[[int], R]) -> R:
        """Return `function(size)` for the largest size that fits. It must be safe to repeat."""
        while True:
            try:
                return function(self.size)
            except torch.OutOfMemoryError:
                if self.size == 1 or is_capturing():
                    raise
            self.size = (self.size + 1) // 2
            log_message(f"The GPU is out of memory. Continuing with micro-batches of {self.size}.")

    def map(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """Apply `function`, whose rows must be independent, to micro-batches of `batches`.

        On a GPU they are padded to the full size. Each new shape would make cuDNN select kernels
        again, and a row's result would depend on the size of its batch.
        """

        def apply(size: int) -> Tensor:
            outputs = []
            for parts in zip(*(batch.split(size) for batch in batches), strict=True):
                padded_parts = [pad_batch(part, size) if part.is_cuda else part for part in parts]
                outputs.append(function(*padded_parts)[: len(parts[0])])
            return torch.cat(outputs)

        return self.run(apply)


def pad_batch(batch: Tensor, size: int) -> Tensor:
    """Append rows of zeros until `batch` has `size` rows."""
    if len(batch) == size:
        return batch
    return functional.pad(batch, [0] * (2 * batch.ndim - 1) + [size - len(batch)])
