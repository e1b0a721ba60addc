"""The multilayer perceptron that follows SMOTE in the imbalance paper."""

from itertools import pairwise

from pydantic import Field, PositiveInt

from plantflow.models.classifiers.base import Classifier, FeatureData
from plantflow.models.classifiers.fitted import DenseClassifier
from plantflow.runtime.registry import register

_BATCH_SIZE = 64


@register
class Mlp(Classifier):
    """A perceptron with leaky ReLUs of slope 0.1, trained with AdamW."""

    name = "mlp"
    hidden: tuple[PositiveInt, ...] = Field(
        (784, 256, 128), description="The number of units in each hidden layer."
    )
    epochs: int = Field(20, ge=1, description="The number of epochs.")

    def fit(self, data: FeatureData) -> DenseClassifier:
        import torch
        from torch import nn

        from plantflow.runtime import tensors

        device, features, seed = tensors.prepare_device(1), data.features, data.seed
        inputs, targets = (
            torch.tensor(features, device=device).float(),
            torch.tensor(data.targets, device=device),
        )
        sample_weight = torch.tensor(data.get_weights()).to(inputs)
        with tensors.seed_global_generator(seed):
            layer_sizes = features.shape[1], *self.hidden, len(data.task.classes)
            linear_layers = [nn.Linear(*pair) for pair in pairwise(layer_sizes)]
        network = nn.Sequential(
            *(m for layer in linear_layers for m in (layer, nn.LeakyReLU(0.1)))
        )[:-1]
        optimizer = torch.optim.AdamW(network.to(device).parameters(), lr=5e-4, fused=True)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.epochs)
        generator = tensors.create_generator(device, seed)
        for _ in range(self.epochs):
            for indices in torch.randperm(len(features), generator=generator, device=device).split(
                _BATCH_SIZE
            ):
                optimizer.zero_grad()
                losses, _ = data.task.evaluate_logits(network(inputs[indices]), targets[indices])
                (losses * sample_weight[indices]).mean().backward()
                optimizer.step()
            scheduler.step()
        return DenseClassifier(
            [layer.weight.T.numpy(force=True) for layer in linear_layers],
            [layer.bias.numpy(force=True) for layer in linear_layers],
        )
