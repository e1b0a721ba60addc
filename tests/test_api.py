"""The Python API, from another working directory and with two projects at once."""

import ast
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import plantflow
from plantflow.orchestration.publish import publish_run
from plantflow.runtime.code_fingerprint import PACKAGE_DIRECTORY
from plantflow.runtime.context import ProjectContext
from plantflow.stages.runner import open_configured_project, run_stage


def get_process_state():
    """Libraries set a few variables of their own when they are imported, so those are left out."""
    prefixes = "PLANTFLOW_", "PREFECT_", "OMP_", "OPENBLAS_", "MKL_", "PATH", "PYTHON"
    variables = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    return Path.cwd(), variables, signal.getsignal(signal.SIGINT)


def test_a_run_has_a_dataframe_for_each_table(finished_project):
    run = plantflow.load_run(finished_project.directory)
    files = list((finished_project / "reports").glob("*.parquet"))
    assert len(files) == 12
    for file in files:
        pd.testing.assert_frame_equal(getattr(run, file.stem), pd.read_parquet(file))
    assert run.groups.shape == (33, 3)
    assert run.headline == finished_project.headline
    assert len(run.load_predictor().predict(finished_project / "outside")) == 8


def test_two_studies_run_at_once_and_leave_the_process_unchanged(finished_project, tmp_path):
    projects = [finished_project.copy(tmp_path / name) for name in ("first", "second@farm")]
    for project, name in zip(projects, ("plain", "smote"), strict=True):
        with project.edit_params() as params:
            params["experiments"] = {name: params["experiments"][name]}
    initial_state = get_process_state()
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(plantflow.run_study, ["first", "second@farm"]))
    assert [run.headline["selected"] for run in runs] == ["plain", "smote"]

    publish_run(ProjectContext.create("second@farm"), force=True)
    assert plantflow.load_run("second@farm/published/latest").headline == runs[1].headline
    assert get_process_state() == initial_state
    assert sorted(path.name for path in Path().iterdir()) == ["first", "second@farm"]


def test_stages_are_functions_that_work_in_any_directory(fresh_project, finished_project):
    fresh_project.run_repro("configure")
    project, initial_state = open_configured_project(fresh_project.directory), get_process_state()
    for stage in ("ingest", "audit", "validate", "split"):
        run_stage(project, stage)
    for name, chain in (("plain", "raw"), ("smote", "enhanced")):
        run_stage(project, "preprocess", chain)
        for stage in ("features", "synthesize", "train"):
            run_stage(project, stage, name)
    for stage in ("evaluate", "refit", "export", "explain", "report"):
        run_stage(project, stage)
    expected = finished_project.read_table("predictions")
    pd.testing.assert_frame_equal(
        fresh_project.read_table("predictions"), expected, check_exact=True
    )
    assert get_process_state() == initial_state
    assert [path.name for path in Path().iterdir()] == ["project"]


def test_only_the_command_line_changes_the_process():
    def changes_process(node):
        text = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        is_assignment = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
        names = "chdir", "signal.signal", "environ.update", "environ.setdefault", "putenv"
        return text.endswith(names) or (is_assignment and "environ" in ast.unparse(node.value))

    files = [
        file.relative_to(PACKAGE_DIRECTORY).as_posix()
        for file in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
        if any(map(changes_process, ast.walk(ast.parse(file.read_bytes()))))
    ]
    assert files == ["__init__.py", "cli.py"]  # the first only disables telemetry


def test_bad_input_raises_user_error(fresh_project):
    with pytest.raises(plantflow.UserError, match="no finished run"):
        plantflow.load_run(fresh_project.directory)
    with pytest.raises(plantflow.UserError, match="no plantflow project"):
        plantflow.run_study("missing")
    with fresh_project.edit_params() as params:
        params["experiments"]["smote"]["balance"] = "smot"
    with pytest.raises(plantflow.UserError, match="did you mean 'smote'"):
        plantflow.run_study(fresh_project.directory)


def test_every_kind_of_input_gives_the_same_diagnosis(finished_project):
    predictor = plantflow.Predictor(finished_project / "model")
    Path("new").mkdir()
    for file in sorted((finished_project / "photos/rust").iterdir())[:2]:
        Image.open(file).save(f"new/{file.stem}.png")
    files = sorted(Path("new").iterdir())
    images = [Image.open(file) for file in files]
    arrays = [np.asarray(image) for image in images]
    expected = [(each.predicted, each.confidence) for each in predictor.predict(*files)]
    assert all(predicted for predicted, _ in expected)
    archive = shutil.make_archive("new", "zip", "new")
    for inputs in (
        "new",
        archive,
        files,
        pd.Series(map(str, files)),
        images,
        arrays,
        np.stack(arrays),
    ):
        assert [(each.predicted, each.confidence) for each in predictor.predict(inputs)] == expected
    assert [each.path for each in predictor.predict(files[0], arrays[1])] == [
        str(files[0]),
        "<image 1>",
    ]
    assert np.array_equal(predictor.heat_map(arrays[0]), predictor.heat_map(files[0]))
    for invalid_input, message in ((arrays[0] / 255, "uint8"), (arrays[0].T, "shape"), (3, "int")):
        with pytest.raises(plantflow.UserError, match=message):
            predictor.predict(invalid_input)
