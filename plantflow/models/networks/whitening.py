"""ZCA whitening in patch form."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCH_SIZE = 5


class Whitening(nn.Module):
    """The center pixel's rows of the ZCA matrix of 5 × 5 patches, applied as a convolution.

    The matrix is U (Λ + εI)^(−1/2) Uᵀ for the patch covariance U Λ Uᵀ (Bell and Sejnowski, 1997).
    ZCA of whole images would need 150,528² entries at 224 px.
    """

    filters: Tensor

    def __init__(self, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.register_buffer("filters", nn.init.dirac_(torch.empty(3, 3, _PATCH_SIZE, _PATCH_SIZE)))

    def fit(self, pixels: Tensor) -> None:
        patches = (
            functional.unfold(pixels, _PATCH_SIZE, stride=_PATCH_SIZE).transpose(0, 1).flatten(1)
        )
        eigenvalues, eigenvectors = torch.linalg.eigh(patches.double().cov())
        matrix = eigenvectors / (eigenvalues.clamp(0) + self.epsilon).sqrt() @ eigenvectors.T
        center_rows = matrix[_PATCH_SIZE**2 // 2 :: _PATCH_SIZE**2].float()
        # Rescale to the unit variance that the pretrained layers expect.
        self.filters.copy_(
            (center_rows / (center_rows @ patches).std(dim=1, keepdim=True)).view_as(self.filters)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        padded = functional.pad(pixels, [_PATCH_SIZE // 2] * 4, mode="reflect")
        return functional.conv2d(padded, self.filters)
