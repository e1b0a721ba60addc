"""plantflow neither overwrites nor deletes users' files, and keeps their images out of git."""

import os
from pathlib import Path

import pandas as pd
import pytest

from plantflow.images.sample import write_sample
from plantflow.inference.output import check_outputs, write_diagnoses
from plantflow.inference.predictor import Diagnosis
from plantflow.orchestration.project_files import create_project
from plantflow.runtime.errors import UserError
from plantflow.runtime.shared_directory import replace_own_files
from tests.project import needs_git, run_command


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_out_replaces_only_an_earlier_writable_table_of_diagnoses(suffix):
    file = Path("table").with_suffix(suffix)
    write_diagnoses([Diagnosis("a.jpg", "rust", 0.9)], file)
    check_outputs(file, None, {})
    with pytest.raises(UserError, match=r"data\.labels"):
        check_outputs(file, None, {file.resolve(): "data.labels"})
    file.chmod(0o444)
    with pytest.raises(UserError, match="read-only"):
        check_outputs(file, None, {})
    file.chmod(0o644)
    getattr(pd.DataFrame({"path": ["a.jpg"], "label": ["rust"]}), f"to_{suffix[1:]}")(file)
    with pytest.raises(UserError, match="not a table that `predict` wrote"):
        check_outputs(file, None, {})


def test_heat_maps_cannot_become_a_class(finished_project):
    arguments = (
        "--model",
        finished_project / "model",
        "--heat-maps",
        finished_project / "photos/heat",
    )
    output = run_command(
        "plantflow", "predict", finished_project / "outside", *arguments, expect_success=False
    )
    assert "inside the project's data.images" in output
    assert not (finished_project / "photos/heat").exists()


def test_replacing_own_files_keeps_added_and_edited_files():
    def write_output(**contents):
        with replace_own_files(Path("output"), ()) as directory:
            for name, content in contents.items():
                (directory / name).write_text(content)

    write_output(obsolete="1", edited="1", replaced="1")
    for name in ("edited", "added", "colliding"):
        Path("output", name).write_text("user")
    write_output(edited="2", replaced="2", colliding="2")
    assert {file.name: file.read_text() for file in Path("output").glob("[!.]*")} == {
        **dict.fromkeys(("edited", "replaced", "colliding"), "2"),
        **dict.fromkeys(("edited.old", "added", "colliding.old"), "user"),
    }


def test_files_saved_in_outputs_survive_a_rerun_and_scores_are_marked_stale(project):
    files = [
        project / name
        for name in ("reports/paper/main.tex", "reports/plots/a.R", "model/NOTES.txt")
    ]
    assert "stale" not in project.run_command("plantflow", "scores")
    for file in files:
        file.write_text("user")
    with project.edit_params() as params:
        del params["experiments"]["smote"]
    assert "results are stale" in project.run_command("plantflow", "scores")
    assert {"evaluate", "export", "report"} <= project.run_repro()
    assert [file.read_text() for file in files] == ["user"] * 3
    assert files[0].stat().st_mode & 0o200
    assert not list(project.directory.glob("[mr]*/**/*.old"))


@needs_git
@pytest.mark.parametrize("project_directory", [".", "study"])
def test_git_does_not_stage_original_images(project_directory):
    run_command("git", "init")
    write_sample(Path("field [1]"), {"rust": 1})
    images = os.path.relpath("field [1]", project_directory)
    create_project(Path(project_directory).resolve(), "quick", {"images": images})
    run_command("git", "add", "-A", cwd=project_directory)
    staged_files = run_command("git", "ls-files")
    assert "params.yaml" in staged_files
    assert ".jpg" not in staged_files
