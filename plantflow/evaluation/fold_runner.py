"""Fitting and scoring one experiment on the folds of a data set."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.folds import Fold
from plantflow.evaluation.sample_table import write_sample_table
from plantflow.images.arrays import ImageSequence
from plantflow.models.balancing_result import BalancingResult
from plantflow.models.data import FitData, ImageDataset
from plantflow.models.fitted import EmbeddingModel, FittedModel
from plantflow.runtime import memo
from plantflow.runtime.code_fingerprint import compute_cache_key
from plantflow.runtime.context import get_context
from plantflow.runtime.cost import count_concurrent_fits, require_disk_space
from plantflow.runtime.devices import get_device_type
from plantflow.runtime.errors import UserError
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.runtime.parallel import Concurrency
from plantflow.runtime.resources import count_cores
from plantflow.tasks.predictions import create_prediction_table


@dataclass(eq=False)
class FoldRunner:
    """Attributes:
    artifact_directory: What `synthesize` fills, with a subdirectory for each fit.
    fit_count: The number of folds that share the machine's cores.
    """

    experiment: Experiment
    dataset: ImageDataset
    holdout: ImageDataset
    seed: int
    artifact_directory: Path
    fit_count: int = 1
    unlabelled: ImageDataset | None = None
    _experiment_key: str = field(init=False)

    def __post_init__(self) -> None:
        self._experiment_key = compute_cache_key(__name__, self.experiment)

    def get_concurrency(self) -> Concurrency:
        """Return as many folds as memory holds. Raise UserError if this machine can run none."""
        if compute_cache_key(__name__, self.experiment) != self._experiment_key:
            raise UserError("A Dask worker has another version of a plug-in. Install this one.")
        cost = self.experiment.estimate_cost(self.dataset.class_counts)
        checkpoint_bytes = 4 * cost.disk * min(self.fit_count, get_context().worker_count)
        require_disk_space(checkpoint_bytes, "Training", "run fewer folds")
        fold_count = count_concurrent_fits(cost, "Training one fold")
        if not cost.gpu_memory:
            return Concurrency(fold_count)
        from plantflow.runtime.gpu_slots import count_slots

        return Concurrency(fold_count, count_slots(cost.gpu_memory))

    def list_fits(self, fold: Fold) -> list[FitData]:
        """The first fit scores the validation split, and the last scores the test split."""
        name = f"fold-{fold.number}"
        seed = int(np.random.default_rng([self.seed, fold.number]).integers(2**31))
        validation = self.dataset[fold.validation] if len(fold.validation) else None
        first = replace(self._create_fit_data(name, fold.train, seed), validation=validation)
        if not self.experiment.model.refits_with_validation:
            return [first]
        indices = np.union1d(fold.train, fold.validation)
        second = self._create_fit_data(f"{name}-with-validation", indices, seed)
        return [first, replace(second, inner_split=first, thread_count=1)]

    def synthesize_fold(self, fold: Fold) -> None:
        for data in self.list_fits(fold):
            self._synthesize_samples(data)

    def score_fold(self, fold: Fold) -> Path:
        """Return a directory with the fold's predictions. A finished fold is not run again."""
        stores = self.dataset.image_store, *self.dataset.feature_stores.values()
        key = compute_fingerprint(
            self._experiment_key,
            [dataset.table.to_json() for dataset in (self.dataset, self.holdout)],
            [store.cache_key for store in stores],
            [data.compute_cache_key() for data in self.list_fits(fold)],
            [fold.number, fold.test.tolist(), get_device_type()],
        )
        return memo.get_or_compute("folds", key, lambda output: self._score_fold(fold, output))

    def fit_fold_model(self, fold: Fold) -> FittedModel:
        """Return the model that scored this fold's test split."""
        return self._fit_model(self.list_fits(fold)[-1])[0]

    def fit_fold_embedding(self, fold: Fold) -> Callable[[ImageSequence], np.ndarray]:
        """Return the embedding of `fit_fold_model`, without fitting a classifier if possible."""
        if self.experiment.model.refits_with_validation:
            return self.experiment.model.fit_featurizer(self.list_fits(fold)[-1]).extract_features
        model = self.fit_fold_model(fold)
        assert isinstance(model, EmbeddingModel)
        return model.embed_images

    def fit_final_model(self, last_epoch: int | None) -> FittedModel:
        data = self._create_fit_data("all-photos", np.arange(len(self.dataset)), self.seed)
        data = replace(data, last_epoch=last_epoch)
        self._synthesize_samples(data)
        return self._fit_model(data)[0]

    def _create_fit_data(self, name: str, train_indices: np.ndarray, seed: int) -> FitData:
        is_on_gpu = get_device_type() == "cuda"
        return FitData(
            name,
            self.dataset[train_indices].add_views(),
            validation=None,
            seed=seed,
            unlabelled=self.unlabelled,
            artifact_directory=self.artifact_directory / name,
            thread_count=1 if is_on_gpu else max(1, count_cores() // self.fit_count),
            fit_count=self.fit_count,
        )

    def _score_fold(self, fold: Fold, output_directory: Path) -> None:
        first, *later = self.list_fits(fold)
        model, balancing = self._fit_model(first)
        validation = self.dataset[fold.validation]
        tables = [_predict_split(model, "validation", validation, model.validation_probabilities)]
        for data in later:
            model, _ = self._fit_model(data)
        tables.append(_predict_split(model, "test", self.dataset[fold.test]))
        tables.append(_predict_split(model, "holdout", self.holdout))
        pd.concat(tables).to_parquet(output_directory / "predictions.parquet", index=False)
        if model.history:
            pd.DataFrame(model.history).to_parquet(output_directory / "curves.parquet")
        samples = balancing.samples
        if hook := balancing.batch_hook:
            targets, parent_indices, is_accepted = hook.list_attempts()
            details = {"accepted": is_accepted}
            write_sample_table(first, output_directory, targets, parent_indices[:, None], details)
            samples = hook.get_examples()
        if samples and fold.number == 0:
            from plantflow.evaluation.sample_quality import write_quality_report

            write_quality_report(first, self.experiment.model, samples, output_directory)

    def _synthesize_samples(self, data: FitData) -> None:
        data.artifact_directory.mkdir(parents=True, exist_ok=True)
        self.experiment.model.run_shared_work(data)
        if (samples := self._balance_classes(data).samples) is not None:
            columns = samples.targets, samples.parent_matrix, samples.details
            write_sample_table(data, data.artifact_directory, *columns)

    def _balance_classes(self, data: FitData) -> BalancingResult:
        balancer = self.experiment.balance
        result = balancer.balance(data, self.experiment.model)
        if undeclared_outputs := result.outputs & ~balancer.produces:
            raise UserError(
                f"The balancer {balancer.name} returned {undeclared_outputs.to_text()}. "
                "Declare that in its `produces`."
            )
        # With no output, the key stays empty, so the fit is shared with that of `balance: none`.
        return (
            replace(result, cache_key=compute_cache_key(__name__, balancer))
            if result.outputs
            else result
        )

    def _fit_model(self, data: FitData) -> tuple[FittedModel, BalancingResult]:
        balancing = self._balance_classes(data)
        return self.experiment.model.fit(data, balancing), balancing


def _predict_split(
    model: FittedModel,
    split_name: str,
    dataset: ImageDataset,
    probabilities: np.ndarray | None = None,
) -> pd.DataFrame:
    if not len(dataset):
        probabilities = np.empty((0, len(dataset.task.classes)))
    elif probabilities is None:
        probabilities = model.predict_proba(dataset.images)
    return create_prediction_table(dataset.table, dataset.task, probabilities).assign(
        part=split_name
    )
