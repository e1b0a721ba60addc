import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantflow.images.sample import write_sample
from plantflow.publishing.changes import RunComparison, RunReports
from plantflow.publishing.gate import list_gate_failures
from plantflow.publishing.published_runs import PublishedRuns
from plantflow.publishing.settings import PublishSettings
from tests.factories import make_labels, make_predictions
from tests.project import ProjectDriver, assert_same_results


def write_run_reports(name, counts, misclassified=()):
    labels = make_labels(counts)
    paths = [
        f"{label}{index}"
        for label, count in zip("abc", counts, strict=False)
        for index in range(count)
    ]
    targets = pd.factorize(labels)[0]
    probabilities = np.eye(len(counts))[
        np.where(np.isin(paths, misclassified), (targets + 1) % 2, targets)
    ]
    table = make_predictions(labels, probabilities).assign(path=paths, group=paths)
    Path(name).mkdir()
    table.assign(experiment="e", fold=0, part="test").to_parquet(f"{name}/predictions.parquet")
    table.assign(id=paths, source="images", status="ok").to_parquet(f"{name}/images.parquet")
    aca = (table.label == table.predicted).groupby(table.label).mean().mean()
    Path(name, "metrics.json").write_text(json.dumps({"aca": aca}))
    return RunReports(Path(name))


@pytest.mark.parametrize(
    ("counts", "misclassified", "settings", "expected_failure"),
    [
        ([100, 50, 20], ["a1", "b1"], {}, None),
        # Only the added images are misclassified.
        ([100, 70, 20], [f"b{index}" for index in range(50, 70)], {}, None),
        ([100, 50, 20], ["a1"], {"min_aca": 0.999}, "min_aca"),
        ([100, 50, 20], ["c1"], {"min_recall": 0.96}, "Recall of 'c'"),
        ([100, 50, 20], [f"b{index}" for index in range(12)], {}, "ACA fell by 8.0 points"),
        ([100, 50], [], {}, "'c' of the previous run has no images"),
        ([100, 30, 20], [], {}, "'b' fell from 50 to 30"),
    ],
)
def test_gate_reports_expected_failure(counts, misclassified, settings, expected_failure):
    previous = write_run_reports("previous", [100, 50, 20])
    current = write_run_reports("current", counts, misclassified)
    failures = list(
        list_gate_failures(current, RunComparison(previous, current), PublishSettings(**settings))
    )
    assert len(failures) == (expected_failure is not None)
    assert not expected_failure or expected_failure in failures[0]


def test_gate_judges_the_holdout_by_default():
    reports = write_run_reports("current", [10, 10])
    reports.headline["holdout_aca"] = 0.26
    (failure,) = list_gate_failures(reports, None, PublishSettings())
    assert "holdout is 26.0%" in failure
    assert not list(list_gate_failures(reports, None, PublishSettings(min_holdout_aca=0.2)))


def test_latest_run_is_found_after_it_is_renamed():
    runs = PublishedRuns(Path("published").absolute())
    for age, name in enumerate(("2", "1")):
        (runs.directory / name).mkdir(parents=True)
        (runs.directory / name / "run.json").touch()
        os.utime(runs.directory / name / "run.json", (0, 1000 - age))
    runs.set_latest(runs.directory / "2")
    renamed = (runs.directory / "2").rename(runs.directory / "0-paper")
    assert runs.find_latest() == renamed


def test_latest_is_a_file_when_symlinks_are_unavailable(monkeypatch):
    def raise_os_error(*_, **__):
        raise OSError

    monkeypatch.setattr(Path, "symlink_to", raise_os_error)
    runs = PublishedRuns(Path("published"))
    (run := runs.get_next_directory()).mkdir(parents=True)
    runs.set_latest(run)
    assert runs.latest_link.is_file()
    assert runs.find_latest() == run


def test_publish_applies_gate_and_retention_and_archived_run_retrains(
    project, finished_project, tmp_path
):
    def run_publish(**settings):
        with project.edit_params() as params:
            params["publish"] = {"min_aca": 0, "min_recall": 0, "max_photo_loss": 0, **settings}
        project.run_repro()
        return project.run_command(
            "plantflow", "publish", expect_success=settings.get("keep") is None
        )

    run_publish()
    first_run = (project / "published/latest").resolve()
    assert "Nothing has changed" in project.run_command("plantflow", "publish")

    (project / "photos/rust/rust-000.jpg").rename(project / "photos/blight/relabelled.jpg")
    write_sample(project / "photos", {"healthy": 20})
    assert "'rust' fell from 9 to 8" in run_publish(keep=1)
    assert (project / "published/latest").resolve() == first_run

    shutil.copytree(first_run, tmp_path / "archived")
    with (first_run / "params.yaml").open("a") as file:
        file.write("removed_option: 1\n")
    project.run_command("plantflow", "publish", "--force")
    page = (project / "published/latest/reports/index.html").read_text()
    assert "2 images added, 0 removed and 1 relabelled" in page
    assert not first_run.exists()

    shutil.rmtree(project.directory)
    offline = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    ProjectDriver(tmp_path).run_command("plantflow", "retrain", "archived", "again", env=offline)
    assert_same_results(ProjectDriver(tmp_path / "again"), finished_project)
