"""The command line. Each command imports what it needs when it runs, so that all start quickly.

Only this module changes the process's environment and signal handlers.
"""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plantflow import __version__
from plantflow.runtime.errors import (
    BAD_INPUT_EXIT_CODE,
    DISK_FULL_ERRNOS,
    TransientError,
    UserError,
)
from plantflow.runtime.progress import log_message

if TYPE_CHECKING:
    from plantflow.orchestration.services import Server
    from plantflow.runtime.context import ProjectContext

app = typer.Typer(
    help="From a directory of leaf images to cross-validated scores, a report and a model.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"plantflow {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    pass


@app.command("init")
def init_project(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where the project goes.")],
    images: Annotated[
        Path | None, typer.Option(exists=True, help="Your images; else the generated sample.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A table of their classes.")
    ] = None,
    label_column: Annotated[str | None, typer.Option(help="The table's class column.")] = None,
    holdout: Annotated[
        Path | None, typer.Option(exists=True, help="External images to score.")
    ] = None,
    study: Annotated[str, typer.Option(help="The params.yaml to start from.")] = "default",
) -> None:
    """Create a project, ready for `dvc repro`. Images stay where they are, unchanged."""
    from plantflow.orchestration.project_files import SAMPLE_DIRECTORY, create_project

    directory, data = directory.resolve(), {}
    for key, argument in {"images": images, "labels": labels, "holdout": holdout}.items():
        if argument:
            path = argument.resolve()
            if directory.is_relative_to(path):
                raise UserError(
                    f"{directory} lies inside --{key}. Put the project beside the images."
                )
            data[key] = (
                path.relative_to(directory) if directory in path.parents else path
            ).as_posix()
    if label_column:
        data["label_column"] = label_column
    create_project(directory, study, data)
    if not images:
        from plantflow.images.sample import write_sample

        write_sample(directory / SAMPLE_DIRECTORY)
    log_message(f"Created {directory}. Go there and run: dvc repro")


@app.command("prepare")
def prepare_project() -> None:
    """Check params.yaml, fetch its weights for offline use, and attach this installation."""
    from plantflow.orchestration.project_files import attach_package, update_pipeline
    from plantflow.stages.configure import invalidate_outdated_settings, load_resolved_project

    directory = _get_project().directory
    update_pipeline(directory)
    attach_package(directory)
    invalidate_outdated_settings(*load_resolved_project(directory))
    log_message("params.yaml is valid and its weights are on disk. `dvc repro` needs no network.")


@app.command("scores")
def show_scores() -> None:
    """Print the last run's scores and the path of its report."""
    from plantflow.orchestration.dvc_state import describe_staleness
    from plantflow.orchestration.scores import print_project_scores

    project = _get_project()
    print_project_scores(project)
    if warning := describe_staleness(project):
        print(warning)


@app.command("predict")
def predict_images(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Images, directories or zip archives.")
    ],
    model: Annotated[Path, typer.Option(help="An exported model's directory.")] = Path("model"),
    out: Annotated[Path | None, typer.Option(help="A .csv or .parquet file to write.")] = None,
    heat_maps: Annotated[Path | None, typer.Option(help="A directory for heat maps.")] = None,
    plugins: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Plug-ins to run; else this project's."),
    ] = None,
) -> None:
    """Diagnose images. Without --out, CSV goes to standard output."""
    from plantflow.inference.inputs import list_input_images
    from plantflow.inference.output import check_outputs, write_diagnoses, write_heat_maps
    from plantflow.inference.predictor import Predictor
    from plantflow.orchestration.discovery import find_project, list_project_inputs
    from plantflow.orchestration.repair import discard_corrupt_outputs
    from plantflow.stages import layout

    project, model_project = find_project(Path.cwd()), find_project(model.resolve())
    check_outputs(out, heat_maps, list_project_inputs(project, model_project))
    is_project_output = model_project and model.resolve() == model_project / layout.MODEL
    with discard_corrupt_outputs(model.resolve().parent) if is_project_output else nullcontext():
        predictor = Predictor(model, plugins or (project.plugin_directory if project else None))
    if predictor.config.about["cross_validation"]["generated"]:
        log_message("This model was trained on generated images, and cannot diagnose real leaves.")
    images = list_input_images(paths)
    diagnoses = predictor.predict(images)
    write_diagnoses(diagnoses, out)
    if heat_maps:
        write_heat_maps(predictor, images, diagnoses, heat_maps)


@app.command("fetch")
def fetch_public_dataset(
    name: Annotated[str, typer.Argument(help="beans or plantvillage.")],
    to: Annotated[Path | None, typer.Option(help="Where it goes; data/NAME if not given.")] = None,
    mirror: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A copy of its hub files.")
    ] = None,
    revision: Annotated[
        str | None, typer.Option(help="A commit or tag of the hub repository; main if not given.")
    ] = None,
) -> None:
    """Download a public data set, and write it with one directory per class."""
    from plantflow.images.fetch import fetch_dataset

    target = to or Path("data", name)
    log_message(fetch_dataset(name, target, mirror, revision).attribution)
    labels = f" --labels {target / 'labels.csv'}" if (target / "labels.csv").exists() else ""
    log_message(f"Next: plantflow init {name}-study --images {target / 'images'}{labels}")


@app.command("run")
def run_flow(
    publish: Annotated[bool, typer.Option(help="Publish the run if it passes the gate.")] = False,
) -> None:
    """Run the pipeline as a Prefect flow. There is no server to set up."""
    from plantflow.orchestration import services
    from plantflow.orchestration.scores import print_project_scores
    from plantflow.params import load_project

    project = _prepare_for_flows()
    load_project(project.directory)
    with nullcontext() if os.environ.get("PREFECT_API_URL") else _use_own_server(project):
        state = services.run_flow(project, publish)
    if not state.is_completed():
        raise UserError(state.message)
    print_project_scores(project)


@app.command("serve")
def serve_schedule(
    host: Annotated[
        str, typer.Option(help="The address that the server listens on.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="Its port.")] = 4200,
    gpu_worker: Annotated[bool, typer.Option(help="Run the gpu pool's worker here too.")] = True,
) -> None:
    """Start a Prefect server, the workers and the schedule of prefect.yaml, until Ctrl-C."""
    from plantflow.orchestration import services

    project = _prepare_for_flows()
    services.ensure_remote(project, allow_local=gpu_worker)
    with suppress(KeyboardInterrupt), _use_own_server(project, host, port) as server:
        services.run_workers(project, server, gpu_worker)
    log_message("Stopped.")


@app.command("worker")
def run_gpu_worker() -> None:
    """Work for the gpu pool, in a checkout under .plantflow/ that uses this project's remote."""
    from plantflow.orchestration.processes import start_process
    from plantflow.orchestration.services import ensure_remote, prepare_worker

    if not os.environ.get("PREFECT_API_URL"):
        raise UserError("Set PREFECT_API_URL and PREFECT_API_AUTH_STRING to those of the server.")
    project = _prepare_for_flows()
    ensure_remote(project, allow_local=False)
    with (
        suppress(KeyboardInterrupt),
        prepare_worker(project, "gpu") as (command, variables),
        start_process(command, project.directory, variables) as process,
    ):
        raise typer.Exit(process.wait())


@app.command("publish")
def publish_finished_run(
    force: Annotated[bool, typer.Option("--force", help="Override the quality gate.")] = False,
) -> None:
    """Publish the finished run to published/, if it passes the gate in params.yaml."""
    from plantflow.orchestration.publish import publish_run
    from plantflow.orchestration.repair import discard_corrupt_outputs

    project = _get_project()
    with discard_corrupt_outputs(project.directory):
        publish_run(project, force)


@app.command("retrain")
def retrain_run(
    run: Annotated[Path, typer.Argument(help="A published run, such as published/latest.")],
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where the new project goes.")],
    run_plugins: Annotated[
        bool, typer.Option("--run-plugins", help="Allow the run's plug-in code to run.")
    ] = False,
) -> None:
    """Train a published run again, from the images, labels, settings and weights that it pins."""
    from plantflow.orchestration.commands import run_dvc
    from plantflow.orchestration.publish import create_retraining_project
    from plantflow.orchestration.scores import print_project_scores
    from plantflow.runtime.context import ProjectContext

    project = ProjectContext.create(directory)
    create_retraining_project(run, project.directory, run_plugins)
    run_dvc(project, "repro", log=log_message)
    print_project_scores(project)


@app.command("clear-memo")
def clear_memo() -> None:
    """Delete the memo of shared work. No result changes; the next run takes longer."""
    from plantflow.runtime import memo
    from plantflow.runtime.cost import format_bytes

    with _get_project().activate() as project:
        freed_bytes = memo.clear_entries()
    log_message(f"Cleared {project.memo_directory}, which freed {format_bytes(freed_bytes)}.")


@app.command("stage", hidden=True)
def run_pipeline_stage(stage: str, name: Annotated[str | None, typer.Argument()] = None) -> None:
    """Run one stage in the working directory, as dvc.yaml does."""
    from plantflow.orchestration.commands import DRY_RUN_VARIABLE, WOULD_RUN_EXIT_CODE
    from plantflow.orchestration.repair import discard_corrupt_outputs
    from plantflow.stages.runner import open_configured_project, run_stage

    if os.environ.get(DRY_RUN_VARIABLE):
        raise typer.Exit(WOULD_RUN_EXIT_CODE)
    # Ctrl-C must not wait for a fold to end. A stage is safe to kill at any moment.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if stage != "configure":
        with discard_corrupt_outputs(Path.cwd()):
            run_stage(open_configured_project(Path.cwd()), stage, name)
        return
    from plantflow.orchestration.project_files import attach_package, check_pipeline, ignore_images
    from plantflow.stages.configure import run_configure

    check_pipeline(Path.cwd())
    attach_package(Path.cwd())
    data = run_configure(Path.cwd()).data
    ignore_images(Path.cwd(), data.images, data.holdout)


def _get_project() -> ProjectContext:
    from plantflow.orchestration.discovery import find_project

    if project := find_project(Path.cwd()):
        return project
    raise UserError("This is no plantflow project. Go to one, or create one with `plantflow init`.")


def _prepare_for_flows() -> ProjectContext:
    from plantflow.orchestration.project_files import attach_package, check_pipeline
    from plantflow.orchestration.services import get_proxy_variables

    os.environ.update(get_proxy_variables(os.environ.get("PREFECT_API_URL", "")))
    project = _get_project()
    check_pipeline(project.directory)
    attach_package(project.directory)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop services in order
    return project


@contextmanager
def _use_own_server(
    project: ProjectContext, host: str = "127.0.0.1", port: int = 0
) -> Iterator[Server]:
    from plantflow.orchestration.services import get_proxy_variables, start_server

    with start_server(project, host, port) as server:
        os.environ.update(server.client_variables)
        os.environ.update(get_proxy_variables(os.environ["PREFECT_API_URL"]))
        yield server


def main() -> None:
    # Collecting garbage while large libraries load only costs time.
    gc.set_threshold(100_000)
    try:
        app(prog_name="plantflow")
    except UserError as error:
        log_message(f"Error: {error}")
        sys.exit(1 if isinstance(error, TransientError) else BAD_INPUT_EXIT_CODE)
    except OSError as error:
        is_disk_full = error.errno in DISK_FULL_ERRNOS
        remedy = "Free some space" if is_disk_full else "Resolve that"
        log_message(f"Error: {error}. {remedy} and run again; finished work is kept.")
        sys.exit(1)
