"""Pretrained weights that timm publishes as a PyTorch checkpoint outside Hugging Face."""

import pickle
import tempfile
from pathlib import Path

import timm
import torch
from safetensors.torch import save

from plantflow.runtime.errors import UserError
from plantflow.runtime.files import write_atomically
from plantflow.runtime.progress import log_message


def download_checkpoint(network: str, url: str, remedy: str) -> Path:
    """Return the checkpoint at `url` as a safetensors file in torch's cache, downloading it once.

    Published runs pin weights as safetensors, whatever their source.
    """
    file = Path(torch.hub.get_dir(), "checkpoints", f"{network}.safetensors")
    if file.is_file():
        return file
    log_message(f"Downloading {url}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        checkpoint_file = str(Path(temporary_directory, "checkpoint.pth"))
        try:
            torch.hub.download_url_to_file(url, checkpoint_file, progress=False)
            state = timm.models.load_state_dict(checkpoint_file)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"Cannot download the weights of {network} from {url} ({cause}). "
                f"Check the connection. {remedy}"
            ) from None
    # I-JEPA checkpoints hold several networks; timm's filter reads the key `encoder`.
    tensors = timm.models.clean_state_dict(state.get("encoder", state))
    with write_atomically(file) as temporary_path:
        temporary_path.write_bytes(save({k: v.contiguous().clone() for k, v in tensors.items()}))
    return file
