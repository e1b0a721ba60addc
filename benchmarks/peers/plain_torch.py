"""Training loops as PyTorch's tutorials write them: a DataLoader, and one fold after another.

python benchmarks/peers/plain_torch.py {finetune,gan,features} SPECIFICATION.json RESULT.json

The specification holds the folds' files and labels, plantflow's settings for the same work, and
`mixed_precision`, which adds bfloat16, channels-last and cuDNN's autotuning. The result holds each
fold's seconds and, for `finetune`, its test predictions.
"""

import json
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from plantflow.balancing.gan import networks
from plantflow.balancing.gan.settings import GanConfig

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
NORMALIZE = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)

type Samples = list[tuple[str, int]]


class ImageFiles(Dataset):
    def __init__(self, samples: Samples, *steps: Any) -> None:
        self.samples, self.transform = samples, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        file, label = self.samples[index]
        return self.transform(Image.open(file).convert("RGB")), label


class PlainLoops:
    def __init__(self, settings: dict[str, Any], class_count: int, mixed_precision: bool) -> None:
        self.settings, self.class_count = settings, class_count
        self.autocast = torch.autocast(DEVICE.type, torch.bfloat16, mixed_precision)
        self.layout = torch.channels_last if mixed_precision else torch.contiguous_format
        torch.backends.cudnn.benchmark = mixed_precision

    def run_finetune(self, fold: dict[str, Samples]) -> list[int]:
        """Return the test predictions of the epoch with the lowest validation loss."""
        network, epoch_count = self._create_network(self.class_count), self.settings["epochs"]
        flips = transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()
        affine = transforms.RandomAffine(20, (0.08, 0.08), (0.85, 1.15))
        train = self._create_loader(fold["train"], *flips, affine, shuffle=True)
        validation = self._create_loader(fold["validation"])
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=1e-4)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-4, epoch_count * len(train))
        best_loss, best_state = math.inf, {}
        for _ in range(epoch_count):
            network.train()
            for pixels, labels in self._load_batches(train):
                with self.autocast:
                    loss = cross_entropy(network(pixels), labels)
                take_step(optimizer, loss)
                schedule.step()
            if (validation_loss := cross_entropy(*self._predict(network, validation))) < best_loss:
                best_loss = validation_loss.item()
                best_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        network.load_state_dict(best_state)
        return self._predict(network, self._create_loader(fold["test"]))[0].argmax(1).tolist()

    def run_features(self, fold: dict[str, Samples]) -> None:
        samples = [sample for part in fold.values() for sample in part]
        self._predict(self._create_network(0), self._create_loader(samples))[0].cpu()

    def run_gan(self, fold: dict[str, Samples]) -> None:
        """plantflow's networks, without its augmentation, averaging and reconstruction loss."""
        settings = GanConfig(**self.settings)
        generator, discriminator = (
            kind(settings, self.class_count).to(DEVICE, memory_format=self.layout)
            for kind in (networks.Generator, networks.Discriminator)
        )
        generator_optimizer, discriminator_optimizer = (
            torch.optim.Adam(network.parameters(), settings.learning_rate, (0.5, 0.999))
            for network in (generator, discriminator)
        )
        samples = fold["train"] * math.ceil(
            settings.steps * settings.batch_size / len(fold["train"])
        )
        samples = samples[: settings.steps * settings.batch_size]
        loader = self._create_loader(samples, transforms.RandomHorizontalFlip(), shuffle=True)
        for real, labels in self._load_batches(loader):
            with self.autocast:
                fake = generator(
                    torch.randn(len(real), networks.LATENT_SIZE, device=DEVICE), labels
                )
                real_loss = softplus(-discriminator(real, labels))
                loss = (real_loss + softplus(discriminator(fake.detach(), labels))).mean()
            take_step(discriminator_optimizer, loss)
            with self.autocast:
                loss = softplus(-discriminator(fake, labels)).mean()
            take_step(generator_optimizer, loss)
        loss.item()

    def _create_network(self, class_count: int) -> nn.Module:
        return timm.create_model(
            self.settings["network"],
            pretrained=True,
            pretrained_cfg_overlay={"file": self.settings["weights"]},
            num_classes=class_count,
        ).to(DEVICE, memory_format=self.layout)

    def _create_loader(self, samples: Samples, *steps: Any, shuffle: bool = False) -> DataLoader:
        resize = transforms.Resize([self.settings["size"]] * 2)
        return DataLoader(
            ImageFiles(samples, resize, *steps, transforms.ToTensor(), NORMALIZE),
            self.settings["batch_size"],
            shuffle,
            num_workers=min(os.process_cpu_count() or 1, 8),
            multiprocessing_context="fork" if sys.platform == "linux" else None,
            persistent_workers=True,
            pin_memory=DEVICE.type == "cuda",
        )

    def _load_batches(self, loader: DataLoader) -> Iterator[tuple[Tensor, Tensor]]:
        for pixels, labels in loader:
            pixels = pixels.to(DEVICE, non_blocking=True).contiguous(memory_format=self.layout)
            yield pixels, labels.to(DEVICE, non_blocking=True)

    def _predict(self, network: nn.Module, loader: DataLoader) -> tuple[Tensor, Tensor]:
        network.eval()
        with torch.no_grad(), self.autocast:
            pairs = [(network(pixels), labels) for pixels, labels in self._load_batches(loader)]
        outputs, labels = map(torch.cat, zip(*pairs, strict=True))
        return outputs.float(), labels


def take_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main() -> None:
    task, specification_file, result_file = sys.argv[1:]
    specification = json.loads(Path(specification_file).read_bytes())
    folds = specification.pop("folds")
    run_fold, results = getattr(PlainLoops(**specification), f"run_{task}"), []
    torch.manual_seed(0)
    for fold in folds:
        start_time = time.perf_counter()
        results.append({"predicted": run_fold(fold), "seconds": time.perf_counter() - start_time})
    Path(result_file).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
