"""Files that commit 1eca0ab stored must open. fixtures/write_release_archive.py wrote them."""

import re
import shutil
import sys
import tarfile
import zipfile
from io import BytesIO
from pathlib import Path

import pandas as pd
import pytest

from plantflow.inference.output import write_diagnoses
from plantflow.inference.predictor import Predictor
from tests.fixtures.write_release_archive import MODELS
from tests.project import ProjectDriver

ARCHIVE_FILE = Path(__file__).parent / "fixtures/1eca0ab.tar.xz"


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(ARCHIVE_FILE, directory)
    return directory


@pytest.fixture
def stored_project(release_directory, tmp_path):
    return ProjectDriver(shutil.copytree(release_directory / "project", tmp_path / "project", True))


def assert_same_predictions(project, expected_directory):
    """Library upgrades may change the last digits of probabilities, but no fold or decision.

    Of `smote`, only the folds are compared: ridge's calibration was biased by its samples.
    """
    actual = project.read_table("predictions")
    expected = pd.read_parquet(expected_directory / "reports/predictions.parquet")
    fold_columns = ["experiment", "fold", "part", "path", "group", "label"]
    pd.testing.assert_frame_equal(actual[fold_columns], expected[fold_columns])
    is_baseline = expected.experiment == "baseline"
    assert is_baseline.any()
    pd.testing.assert_frame_equal(actual[is_baseline], expected[is_baseline], atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_stored_model_matches_stored_predictions(name, release_directory, monkeypatch):
    output_file = Path("predictions.csv").absolute()
    monkeypatch.chdir(release_directory)
    monkeypatch.setitem(sys.modules, "skops.io", None)  # which ties a model to one scikit-learn
    write_diagnoses(Predictor(f"models/{name}").predict("images"), output_file)
    expected = pd.read_csv(f"predictions/{name}.csv")
    assert expected.confidence.count() >= 5
    # The instruction set changes how 8-bit activations round.
    tolerance = 0.02 if name == "ridge_int8" else 1e-4
    pd.testing.assert_frame_equal(pd.read_csv(output_file), expected, atol=tolerance)


@pytest.mark.slow
def test_stored_project_reruns_and_publishes(stored_project, release_directory):
    previous_run = (stored_project / "published/latest").resolve()
    assert "baseline" in stored_project.run_command("plantflow", "scores")
    stored_project.run_command("plantflow", "prepare")
    assert "train@smote" in stored_project.run_repro()
    assert stored_project.run_repro() == set()
    assert_same_predictions(stored_project, release_directory / "project")

    (stored_project / "photos/healthy/healthy-000.jpg").unlink()
    stored_project.run_repro()
    stored_project.run_command("plantflow", "publish")
    latest_run = (stored_project / "published/latest").resolve()
    assert latest_run != previous_run
    page = (latest_run / "reports/index.html").read_text("utf-8")
    assert "0 images added, 1 removed and 0 relabelled" in page


@pytest.mark.slow
def test_stored_published_run_retrains_offline(release_directory, tmp_path):
    published_run = release_directory / "project/published/latest"
    offline = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    output = ProjectDriver(tmp_path).run_command(
        "plantflow", "retrain", published_run, "again", env=offline
    )
    assert "made with other versions" in output
    assert_same_predictions(ProjectDriver(tmp_path / "again"), published_run)


def test_archive_contains_no_absolute_paths():
    absolute_path = re.compile(rb"(?<![\w.+/])/(tmp|home|root|work|opt|usr|Users)/\w|site-packages")
    with tarfile.open(ARCHIVE_FILE) as archive:
        for member in archive:
            contents = [member.linkname.encode()]
            if member.isfile():
                contents.append(archive.extractfile(member).read())
            if contents[-1].startswith(b"PK\3\4"):
                with zipfile.ZipFile(BytesIO(contents[-1])) as nested:
                    contents += map(nested.read, nested.namelist())
            assert not any(map(absolute_path.search, contents)), member.name
