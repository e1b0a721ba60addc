"""Factories of small datasets, networks and fold runners, for tests of the library."""

import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.balancing.base import BALANCERS
from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.fold_runner import FoldRunner
from plantflow.evaluation.folds import SplitSettings, make_folds
from plantflow.features.base import EXTRACTORS
from plantflow.images.store import StoreEntry, build_store
from plantflow.models.balancing_result import Output
from plantflow.models.classifiers.base import FeatureData
from plantflow.models.data import ImageDataset
from plantflow.tasks.factory import create_task
from plantflow.tasks.predictions import create_prediction_table, get_task

# `make_dataset` stores a few pixels as this extractor's features, so that no network has to run.
STORED_EXTRACTOR = EXTRACTORS.parse("mobilenet_v3")


def make_store(arrays):
    cache_key = uuid.uuid4().hex
    entries = {f"{index:05}": StoreEntry(array) for index, array in enumerate(arrays)}
    return build_store(Path(cache_key), entries, cache_key, lambda ids: map(entries.get, ids), "")


def make_labels(class_counts):
    return np.repeat(list("abcdefgh"[: len(class_counts)]), class_counts)


def make_images(labels, seed=0, image_size=32):
    """Return noise images of shape (len(labels), image_size, image_size, 3), tinted by class."""
    rng = np.random.default_rng(seed)
    tints = 60 * np.eye(3)[pd.factorize(labels, sort=True)[0] % 3]
    base = 80 + tints + rng.normal(0, 12, tints.shape)
    noise = rng.normal(0, 20, (len(labels), image_size, image_size, 3))
    return (base[:, None, None] + noise).clip(0, 255).astype(np.uint8)


def make_dataset(labels, images=None):
    images = make_images(labels) if images is None else images
    features = images[:, ::8, ::8].reshape(len(labels), -1).astype(np.float32)
    ids = [f"{index:05}" for index in range(len(labels))]
    table = pd.DataFrame(
        {"id": ids, "path": [f"{id}.jpg" for id in ids], "label": labels, "group": ids}
    )
    feature_stores = {STORED_EXTRACTOR.spec_hash: make_store(features)}
    return ImageDataset(table, create_task(labels), make_store(images), feature_stores)


def make_feature_data(features, targets, sample_weight=None):
    groups, task = np.arange(len(targets)).repeat(2).reshape(-1, 2), create_task(map(str, targets))
    return FeatureData(features, targets, groups, sample_weight, task, seed=0)


def make_tiny_network(**options):
    """Return fine-tuning options for a small timm network with seeded weights in a local file."""
    file = Path("weights/tiny.safetensors")
    if not file.exists():
        import timm
        import torch
        from safetensors.torch import save_file

        file.parent.mkdir(exist_ok=True)
        torch.manual_seed(0)
        save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), file)
    return {"finetune": "test_resnet", "weights": str(file), "size": 32, "epochs": 2, **options}


TINY_GAN = {"size": 32, "width": 4, "epochs": 1}


def make_runner(dataset, balance="none", model=None, holdout=None):
    """Return a fold runner. `model` defaults to a network if the balancer produces images.

    Otherwise it defaults to a classifier on the features of `STORED_EXTRACTOR`.
    """
    if balance == "dcgan":
        balance = {"dcgan": TINY_GAN}
    produces_images = Output.IMAGES in BALANCERS.parse(balance).produces
    model = model or (make_tiny_network() if produces_images else {"features": [STORED_EXTRACTOR]})
    experiment = Experiment(preprocess="raw", balance=balance, model=model)
    if not experiment.model.refits_with_validation:
        experiment, dataset = experiment.resolve_config(32), replace(dataset, feature_stores={})
    holdout = dataset[np.arange(0)] if holdout is None else holdout
    return FoldRunner(
        experiment, dataset, holdout, 0, Path(uuid.uuid4().hex).absolute(), fit_count=1000
    )


def make_dataset_folds(dataset, **split):
    return make_folds(dataset.table.label, dataset.table.group, SplitSettings(**split))


def run_fold(runner, fold):
    runner.synthesize_fold(fold)
    return pd.read_parquet(runner.score_fold(fold) / "predictions.parquet").assign(fold=fold.number)


def make_predictions(labels, probabilities, groups=None):
    paths = [f"{index}.jpg" for index in range(len(labels))]
    groups = paths if groups is None else groups
    table = pd.DataFrame({"path": paths, "label": labels, "group": groups})
    classes = "abcdefgh"[: np.shape(probabilities)[1]]
    return create_prediction_table(table, create_task(classes), np.asarray(probabilities))


def extract_with_torch(encoder, images):
    """Return the features of `GpuEncoder`, computed on the CPU."""
    import torch

    from plantflow.features.networks.gpu_encoder import GpuEncoder

    return np.stack(list(GpuEncoder(encoder, torch.device("cpu")).extract_features(images)))


def compute_scores(predictions):
    return get_task(predictions).compute_scores(predictions)


def compute_interval(predictions):
    return get_task(predictions).compute_interval(predictions)
