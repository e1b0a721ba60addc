"""Running folds on a Dask cluster whose workers see the project directory at the same path."""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from plantflow.runtime.code_fingerprint import compute_package_fingerprint
from plantflow.runtime.compute import ComputeSettings
from plantflow.runtime.context import ProjectContext, get_context
from plantflow.runtime.errors import UserError
from plantflow.runtime.plugin_loader import load_plugins


def map_on_cluster[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    try:
        import cloudpickle
        from distributed import Client
    except ImportError:
        raise UserError(
            "compute.scheduler needs Dask. Install plantflow with its extra: plantflow[dask]."
        ) from None
    context = get_context()
    settings = context.compute
    assert settings.scheduler
    location = {"address": settings.scheduler}
    if settings.scheduler.endswith(".json"):
        if not (context / settings.scheduler).exists():  # Dask would wait for it indefinitely
            raise OSError(f"compute.scheduler: there is no scheduler file {settings.scheduler}")
        location = {"scheduler_file": str(context / settings.scheduler)}
    resources = {"GPU": settings.gpus_per_fold} if settings.gpus_per_fold else None
    worker_settings = ComputeSettings(device=settings.device)
    worker_context = replace(context, compute=worker_settings, core_lock_directory=None)
    # Pickled here, so that the worker can import the plug-ins before it unpickles their classes.
    arguments = worker_context, compute_package_fingerprint(), cloudpickle.dumps(function)
    with Client(**location, set_as_default=False) as client:
        futures = [
            client.submit(_run_on_worker, *arguments, item, pure=False, resources=resources)
            for item in items
        ]
        for future in futures:
            _wait_for_future(client, future, settings)
            yield future.result()


def _run_on_worker(context: ProjectContext, code: str, pickled_function: bytes, item: Any) -> Any:
    if not context.directory.is_dir():
        raise UserError(
            f"A Dask worker cannot see {context.directory}. Put the project on a shared disk."
        )
    if compute_package_fingerprint() != code:
        raise UserError("A Dask worker runs another version of plantflow. Install this one.")
    with context.activate():
        load_plugins()
        try:
            function = pickle.loads(pickled_function)
        except ModuleNotFoundError as error:
            raise UserError(f"A Dask worker lacks the plug-in {error.name}. Install it.") from None
        return function(item)


def _wait_for_future(client: Any, future: Any, settings: ComputeSettings) -> None:
    """Raise once no suitable worker has been connected for compute.worker_timeout minutes."""
    last_seen = time.monotonic()
    while not future.done():
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if any(worker["resources"].get("GPU", 0) >= settings.gpus_per_fold for worker in workers):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > 60 * settings.worker_timeout:
            option = f" with --resources GPU={settings.gpus_per_fold}" * bool(
                settings.gpus_per_fold
            )
            raise UserError(
                f"The Dask cluster has had no worker{option} for {settings.worker_timeout:g} "
                "minutes. Start one, or raise compute.worker_timeout."
            )
        with suppress(TimeoutError):
            future.exception(timeout=1)
