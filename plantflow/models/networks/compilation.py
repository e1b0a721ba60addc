"""Regional compilation of a network's repeated blocks, once for all folds.

Equal blocks share their compiled code, so this is several times faster than compiling the whole
network, and it fuses nearly the same kernels.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import nn

from plantflow.runtime.cuda_graph import is_capturing
from plantflow.runtime.errors import get_first_line
from plantflow.runtime.gpu_slots import pause_other_folds
from plantflow.runtime.progress import log_message

# Blocks of further shapes run uncompiled, which bounds the compile time.
_MAX_BLOCK_VARIANTS = 16

# Whether compilation succeeded, by `BlockCompiler.key`.
_is_compiled: dict[Hashable, bool] = {}


class BlockCompiler:
    def __init__(self, network: nn.Module, key: Hashable) -> None:
        """Networks with an equal `key` must have equal blocks, on the same device."""
        self.key = key
        self._blocks = find_repeated_blocks(network)

    def run[R](self, function: Callable[[], R]) -> R:
        """Call `function` with the blocks compiled, or in eager mode if compilation fails."""
        if self.key not in _is_compiled and not is_capturing():
            # Tracing patches nn.Module for all threads.
            with pause_other_folds():
                if self.key not in _is_compiled:
                    return self._compile_and_run(function)
        return self._run_compiled(function) if _is_compiled.get(self.key) else function()

    def _compile_and_run[R](self, function: Callable[[], R]) -> R:
        log_message("Compiling the network, once for all folds.")
        try:
            result = self._run_compiled(function)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a missing C compiler, Python.h or Triton, among others
            _is_compiled[self.key] = False
            cause = get_first_line(error)
            log_message(f"Compilation failed ({cause}). Continuing in eager mode.")
            return function()
        _is_compiled[self.key] = True
        return result

    def _run_compiled[R](self, function: Callable[[], R]) -> R:
        try:
            for block in self._blocks:
                block.forward = torch.compile(block.forward, dynamic=False)
            with torch._dynamo.config.patch(recompile_limit=_MAX_BLOCK_VARIANTS):
                return function()
        finally:  # evaluation, heat maps and export run the blocks uncompiled
            for block in self._blocks:
                vars(block).pop("forward", None)


def find_repeated_blocks(network: nn.Module) -> list[Any]:
    """Return the composite modules of the most frequent type in the network's containers."""
    containers = nn.Sequential, nn.ModuleList, nn.ModuleDict
    candidates = [
        child
        for container in network.modules()
        if isinstance(container, containers)
        for child in container.children()
        if not isinstance(child, containers) and list(child.children())
    ]
    block_types = [block_type for block_type, _ in Counter(map(type, candidates)).most_common(1)]
    return [block for block in candidates if type(block) in block_types]
