"""One fold of a conventional timm fine-tuning loop, optimized for a CPU.

python plain_timm.py FOLD.parquet PREDICTIONS.parquet [LEARNING_RATE]
"""

import copy
import os
import sys

import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

NETWORK, IMAGE_SIZE, EPOCHS, BATCH_SIZE = "mobilenetv3_large_100.ra_in1k", 224, 5, 32

INPUT_TRANSFORMS = [
    v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
]
AUGMENTATIONS = [
    v2.RandomResizedCrop(IMAGE_SIZE, (0.6, 1)),
    v2.RandomHorizontalFlip(),
    v2.RandomVerticalFlip(),
]


class ImageDataset(Dataset):
    def __init__(self, table: pd.DataFrame, transforms: list) -> None:
        self.images = [Image.open(file).convert("RGB").resize((256, 256)) for file in table.image]
        self.targets = table.target.tolist()
        self.transform = v2.Compose([*transforms, *INPUT_TRANSFORMS])

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.images[index]), self.targets[index]


def compute_logits(network: torch.nn.Module, pixels: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        return network(pixels.contiguous(memory_format=torch.channels_last)).float()


@torch.no_grad()
def predict_targets(network: torch.nn.Module, dataset: ImageDataset) -> torch.Tensor:
    network.eval()
    return torch.cat(
        [compute_logits(network, pixels) for pixels, _ in DataLoader(dataset, BATCH_SIZE)]
    ).argmax(1)


def fit_network(
    train: ImageDataset, validation: ImageDataset, learning_rate: float
) -> torch.nn.Module:
    class_counts = torch.tensor(train.targets).bincount()
    network = timm.create_model(
        NETWORK, pretrained=True, num_classes=len(class_counts), drop_rate=0.2
    )
    torch.nn.init.zeros_(network.get_classifier().weight)
    network.to(memory_format=torch.channels_last)
    loader = DataLoader(train, BATCH_SIZE, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, EPOCHS * len(loader))
    criterion = torch.nn.CrossEntropyLoss(class_counts.max() / class_counts, label_smoothing=0.05)
    best_network, best_aca = network, 0
    for epoch in range(EPOCHS):
        network.train()
        for pixels, targets in loader:
            optimizer.zero_grad()
            criterion(compute_logits(network, pixels), targets).backward()
            optimizer.step()
            scheduler.step()
        aca = balanced_accuracy_score(validation.targets, predict_targets(network, validation))
        print(f"Epoch {epoch + 1}: validation ACA {aca:.3f}", flush=True)
        if aca >= best_aca:
            best_network, best_aca = copy.deepcopy(network), aca
    return best_network


def main(fold_file: str, output_file: str, learning_rate: str = "1e-3") -> None:
    fold = pd.read_parquet(fold_file)
    fold["target"], classes = pd.factorize(fold.label, sort=True)
    train, validation, test = (
        fold[fold.part == split] for split in ("train", "validation", "test")
    )
    torch.manual_seed(0)
    start_cpu_seconds, resize = sum(os.times()[:4]), [v2.Resize(IMAGE_SIZE)]
    network = fit_network(
        ImageDataset(train, AUGMENTATIONS), ImageDataset(validation, resize), float(learning_rate)
    )
    predicted = classes[predict_targets(network, ImageDataset(test, resize)).numpy()]
    test.assign(
        predicted=predicted, cpu_seconds=sum(os.times()[:4]) - start_cpu_seconds
    ).to_parquet(output_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
