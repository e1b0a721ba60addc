"""The conditional generator and discriminator (Radford et al., 2016). Pixels are in [−1, 1]."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from plantflow.balancing.gan.settings import GanConfig

LATENT_SIZE = 64  # the number of latent dimensions
_CLASS_EMBEDDING_SIZE = 16
_PCA_COMPONENT_COUNT = 16
_THUMBNAIL_SIZE = 16


def _compute_channel_counts(settings: GanConfig) -> list[int]:
    """Return the channel counts from the highest resolution down to 4 × 4 pixels."""
    layer_count = settings.size.bit_length() - 3
    return [settings.width * 2 ** min(depth, 3) for depth in range(layer_count)]


def _initialize_weights(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
        nn.init.normal_(module.weight, std=0.02)


class Generator(nn.Module):
    def __init__(self, settings: GanConfig, class_count: int) -> None:
        super().__init__()
        channels = _compute_channel_counts(settings)[::-1]
        self.class_embedding = nn.Embedding(class_count, _CLASS_EMBEDDING_SIZE)
        self.projection = nn.Linear(
            LATENT_SIZE + _CLASS_EMBEDDING_SIZE, 16 * channels[0], bias=False
        )
        self.layers = nn.Sequential(nn.BatchNorm2d(channels[0]), nn.ReLU(inplace=True))
        for in_channels, out_channels in pairwise(channels):
            self.layers.append(nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=False))
            self.layers.extend([nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)])
        # A sub-pixel convolution, which is much faster than a transposed one for three channels.
        self.layers.extend([nn.Conv2d(channels[-1], 12, 3, padding=1), nn.PixelShuffle(2)])
        self.apply(_initialize_weights)

    def forward(self, latents: Tensor, labels: Tensor) -> Tensor:
        projected = self.projection(torch.cat([latents, self.class_embedding(labels)], dim=1))
        feature_map = projected.view(len(latents), 4, 4, -1).permute(0, 3, 1, 2)
        return self.layers(feature_map).float().tanh()


class Discriminator(nn.Module):
    def __init__(self, settings: GanConfig, class_count: int) -> None:
        super().__init__()
        channels = _compute_channel_counts(settings)
        self.layers = nn.Sequential(nn.Conv2d(3, channels[0], 4, 2, 1), nn.LeakyReLU(0.2, True))
        for in_channels, out_channels in pairwise(channels):
            self.layers.append(nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=False))
            # The gradient penalty requires each score to depend on one image only.
            norm = nn.Identity() if settings.loss == "wgan_gp" else nn.BatchNorm2d(out_channels)
            self.layers.extend([norm, nn.LeakyReLU(0.2, inplace=True)])
        self.score_head = nn.Linear(16 * channels[-1], 1)
        self.class_head = nn.Linear(channels[-1], class_count, bias=False)
        self.apply(_initialize_weights)

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        features = self.layers(pixels.contiguous(memory_format=torch.channels_last))
        class_scores = self.class_head(features.mean((2, 3))).gather(1, labels[:, None])
        scores = self.score_head(features.permute(0, 2, 3, 1).flatten(1)) + class_scores
        return scores[:, 0].float()


def apply_diff_augment(pixels: Tensor, uniform_noise: Tensor) -> Tensor:
    """Apply random contrast, brightness, translation and cutout (DiffAugment; Zhao et al., 2020).

    This reduces the discriminator's overfitting. Both real and generated images are augmented, so
    the generator does not learn the augmentation. `uniform_noise` has shape (6, image_count).
    """
    image_count, _, image_size, _ = pixels.shape
    offsets = uniform_noise.view(6, image_count, 1, 1, 1) - 0.5
    mean = pixels.mean((1, 2, 3), keepdim=True)
    pixels = (pixels - mean) * (1 + offsets[0] / 2) + mean + offsets[1] / 2

    max_shift, positions = image_size // 8, torch.arange(image_size, device=pixels.device)
    rows, columns = positions.view(-1, 1), positions
    y_shift, x_shift = ((offsets[2:4] + 0.5) * (2 * max_shift + 1)).long().clamp(max=2 * max_shift)
    padded = functional.pad(pixels, [max_shift] * 4).flatten(2)
    source_indices = (rows + y_shift) * (image_size + 2 * max_shift) + columns + x_shift
    pixels = padded.gather(2, source_indices.flatten(2).expand(-1, 3, -1)).view(pixels.shape)

    center_y, center_x = (offsets[4:6] + 0.5) * image_size
    y_distances, x_distances = (rows - center_y).abs(), (columns - center_x).abs()
    return pixels * ((y_distances > image_size / 6) | (x_distances > image_size / 6))


def create_thumbnails(pixels: Tensor) -> Tensor:
    return functional.avg_pool2d(pixels, pixels.shape[-1] // _THUMBNAIL_SIZE)


class PcaEncoder:
    """Maps images to the first latent dimensions, by a whitened PCA of their thumbnails.

    A reconstruction loss from these latents makes the generator cover all training images from its
    first steps, which prevents mode collapse on a small training set.
    """

    def __init__(self, thumbnails: Tensor) -> None:
        vectors = torch.cat([thumbnails, thumbnails.flip(3)]).flatten(1)
        self.mean = vectors.mean(0)
        eigenvalues, eigenvectors = torch.linalg.eigh((vectors - self.mean).T.cov())
        self.whitening = (
            eigenvectors[:, -_PCA_COMPONENT_COUNT:]
            / eigenvalues[-_PCA_COMPONENT_COUNT:].clamp(1e-4).sqrt()
        )

    def write_latents(self, latents: Tensor, pixels: Tensor) -> None:
        """Overwrite the PCA dimensions of `latents[: len(pixels)]` with the images' components."""
        components = (create_thumbnails(pixels).flatten(1) - self.mean) @ self.whitening
        latents[: len(pixels), :_PCA_COMPONENT_COUNT] = components
