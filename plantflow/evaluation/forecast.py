"""Estimates of a study's duration, memory and disk space, before it runs."""

from collections.abc import Mapping

import numpy as np

from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.folds import SplitSettings
from plantflow.runtime.context import get_context
from plantflow.runtime.cost import count_concurrent_fits, format_duration, require_disk_space
from plantflow.runtime.devices import count_gpus, get_device_type
from plantflow.runtime.progress import log_message


def check_study_cost(
    experiments: Mapping[str, Experiment],
    class_counts: np.ndarray,
    split: SplitSettings,
    store_bytes: int,
) -> None:
    """Log the estimated training time. Raise UserError if memory or disk space is insufficient.

    `class_counts` has shape (class_count,). `store_bytes` is the space still required to store
    the images.
    """
    fit_count = split.fit_count
    training_counts = np.ceil(
        class_counts * (1 - (split.test_block_count + split.validation_block_count) / split.folds)
    )
    seconds, required_bytes = {}, float(store_bytes)
    for name, experiment in experiments.items():
        cost = experiment.estimate_cost(training_counts.astype(int))
        if cost.seconds:
            max_concurrent_fits = count_concurrent_fits(cost, f"One fold of '{name}'")
            device_count = count_gpus() if cost.gpu_memory else get_context().worker_count
            seconds[name] = cost.seconds * fit_count / min(device_count, max_concurrent_fits)
            required_bytes += cost.disk * fit_count
    require_disk_space(
        required_bytes, "This study", "lower data.size, split.run or the number of experiments"
    )
    if seconds:
        log_message(
            f"Training the folds on this {get_device_type().upper()} takes up to about "
            f"{format_duration(sum(seconds.values()))} without early stopping or cached results:"
        )
        for name, duration in seconds.items():
            log_message(f"  {name}: {format_duration(duration)}")
