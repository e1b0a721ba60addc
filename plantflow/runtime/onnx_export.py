"""Exporting a torch module as an ONNX graph."""

from pathlib import Path

import torch
from torch import Tensor, nn

from plantflow.runtime.tensors import GLOBAL_STATE_LOCK


def export_onnx(module: nn.Module, example_input: Tensor, output_name: str, file: Path) -> None:
    with GLOBAL_STATE_LOCK, torch.no_grad():
        program = torch.onnx.export(
            module.cpu().eval(),
            (example_input,),
            input_names=["input"],
            output_names=[output_name],
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold stack traces, with the paths of this machine
    program.save(file, external_data=False)
