"""The pipeline under real DVC."""

import shutil
import sys

import pytest

from plantflow.images.sample import write_sample
from plantflow.runtime.code_fingerprint import PACKAGE_DIRECTORY
from tests.project import ProjectDriver, assert_same_results, needs_git, run_command

POST_TRAINING_STAGES = {"evaluate", "refit", "export", "explain", "report"}


def test_report_tables_have_expected_columns(finished_project):
    columns = {
        "images": "source path label group status reason",
        "predictions": "experiment fold part path group label predicted confidence p_rust",
        "metrics": "experiment fold part metric label value",
        "summary": "experiment aca aca_std aca_low aca_high f1 mcc auc selected generated",
        "timings": "stage name seconds",
    }
    for name, expected in columns.items():
        assert set(expected.split()) <= set(finished_project.read_table(name))
    metrics = finished_project.read_table("metrics")
    assert set(metrics.metric[metrics.label.isna()]) >= {"aca", "accuracy", "specificity", "auc"}
    assert set(metrics.label.dropna()) == {"healthy", "rust", "blight"}
    assert finished_project.read_table("summary").selected.sum() == 1
    shard = next((finished_project / "work/preprocess/raw").glob("*.arrow"))
    assert any(
        map(shard.samefile, finished_project.directory.glob(".plantflow/memo/shards/*/*.arrow"))
    )
    assert finished_project.headline["generated"]
    assert "generated images" in finished_project.run_command("plantflow", "scores")


@needs_git
def test_edit_reruns_only_its_experiment_and_dvc_commands_succeed(
    project, finished_project, tmp_path
):
    assert project.run_repro() == set()
    assert "up to date" in project.run_command("dvc", "status")
    assert "train@smote" in project.run_command("dvc", "dag", "--dot")
    project.run_command("dvc", "remote", "add", "-d", "storage", tmp_path / "storage")
    project.run_command("dvc", "push")
    project.run_command("git", "add", "--force", "photos", "outside")  # which are git-ignored
    project.commit_all()

    with project.edit_params() as params:
        params["experiments"]["plain"]["model"]["classifier"] = {"logistic": {"c": 1e-4}}
    executed_stages = project.run_repro()
    assert executed_stages - POST_TRAINING_STAGES == {
        "configure",
        "synthesize@plain",
        "train@plain",
    }
    assert "log_loss" in project.run_command("dvc", "metrics", "diff", "--all")
    project.run_command("dvc", "plots", "show")
    assert "smote (generated data)" in (project / "dvc_plots/index.html").read_text()

    run_command("git", "clone", project.directory, tmp_path / "clone")
    clone = ProjectDriver(tmp_path / "clone")
    clone.run_command("dvc", "pull")
    assert clone.run_repro() == {"configure"}
    assert_same_results(clone, finished_project)
    clone.commit_all()
    clone.run_command("dvc", "exp", "run", "-S", "split.folds=4", "split")
    assert "split.folds" in clone.run_command("dvc", "exp", "show", "--csv")


def test_code_change_reruns_dependent_stages(project, tmp_path):
    installed = tmp_path / "installed"
    shutil.copytree(PACKAGE_DIRECTORY, installed / "plantflow")
    shutil.copy(PACKAGE_DIRECTORY.parent / "dvc.yaml", installed)
    env = {"PYTHONPATH": str(installed)}
    project.run_command("plantflow", "prepare", env=env)
    assert project.run_repro(env=env) <= {"configure"}
    assert project.run_repro(env=env) == set()

    step_file = installed / "plantflow/preprocessing/sharpen.py"
    step_file.write_text(step_file.read_text().replace("self.factor *", "2 * self.factor *"))
    before = project.read_table("predictions").groupby("experiment").confidence.sum()
    executed_stages = project.run_repro("evaluate", env=env)
    after = project.read_table("predictions").groupby("experiment").confidence.sum()
    assert (before == after).to_dict() == {"plain": True, "smote": False}
    assert not executed_stages & {"ingest", "validate", "split", "features@plain"}
    # The package that the tests run no longer matches the code hash in these settings.
    error_output = project.run_command(
        "plantflow", "stage", "preprocess", "enhanced", expect_success=False
    )
    assert "another version" in error_output


def test_library_upgrade_reruns_dependent_stages(project, tmp_path):
    metadata_file = tmp_path / "newer/matplotlib-99.dist-info/METADATA"
    metadata_file.parent.mkdir(parents=True)
    metadata_file.write_text("Name: matplotlib\nVersion: 99\n")
    env = {"PYTHONPATH": str(tmp_path / "newer")}
    project.run_command("plantflow", "prepare", env=env)
    assert project.run_repro(env=env) == {"configure", "report"}


@needs_git
def test_project_runs_without_git_repository(fresh_project):
    shutil.rmtree(fresh_project / ".git")
    (fresh_project / ".dvc/config.local").unlink()
    fresh_project.run_command("plantflow", "prepare")
    assert fresh_project.run_repro("ingest") == {"configure", "ingest"}


@pytest.mark.slow
def test_installed_wheel_creates_runnable_project(tmp_path):
    run_command("uv", "build", "--quiet", "--out-dir", tmp_path, PACKAGE_DIRECTORY.parent)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), "installed", "zip")
    env = {"PYTHONPATH": str(tmp_path / "installed")}
    write_sample(tmp_path / "photos", {"healthy": 2, "rust": 2})
    run_command("plantflow", "init", "new", "--images", "photos", "--study", "quick", env=env)
    project = ProjectDriver(tmp_path / "new")
    assert (project / ".plantflow-code/plantflow").samefile("installed/plantflow")
    assert project.run_repro("ingest", env=env) == {"configure", "ingest"}
    assert project.run_repro("ingest", env=env) == set()


def test_dvc_lock_excludes_bytecode_and_package_path(project, tmp_path):
    installed = tmp_path / "installed"
    shutil.copytree(
        PACKAGE_DIRECTORY, installed / "plantflow", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copy(PACKAGE_DIRECTORY.parent / "dvc.yaml", installed)
    expected = (project / "dvc.lock").read_text()
    env = {"PYTHONPATH": str(installed)}
    project.run_command("plantflow", "prepare", env=env)
    (installed / "plantflow/__pycache__").mkdir(exist_ok=True)
    (installed / "plantflow/__pycache__/cli.cpython-311.pyc").write_bytes(b"stale")
    moved = ProjectDriver(project.directory.rename(tmp_path / "moved"))
    assert (moved / ".plantflow-code/plantflow").samefile(installed / "plantflow")
    assert moved.run_repro("--force", "configure", env=env) == {"configure"}
    assert (moved / "dvc.lock").read_text() == expected


def test_outdated_dvc_yaml_is_rejected_then_updated(fresh_project):
    dvc_file = fresh_project / "dvc.yaml"
    current = dvc_file.read_text()
    dvc_file.write_text(current.replace("      - work/train\n", ""))
    assert "plantflow prepare" in fresh_project.run_command("dvc", "repro", expect_success=False)
    fresh_project.run_command("plantflow", "prepare")
    assert dvc_file.read_text() == current


def test_unknown_method_fails_before_ingest(fresh_project):
    with fresh_project.edit_params() as params:
        params["experiments"]["smote"]["balance"] = "smot"
    output = fresh_project.run_command("dvc", "repro", expect_success=False)
    assert "unknown balancer 'smot'; did you mean 'smote'" in output
    assert "ingest" not in output


def test_undersized_class_fails_before_features(fresh_project):
    for image_file in sorted((fresh_project / "photos/blight").iterdir())[1:]:
        image_file.unlink()
    output = fresh_project.run_command("dvc", "repro", expect_success=False)
    assert "Class 'blight' has fewer than 2 usable images" in output
    assert "features@" not in output


def test_init_rejects_existing_project(finished_project):
    assert "exists already" in run_command(
        "plantflow", "init", finished_project.directory, expect_success=False
    )


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("plantflow.stages.train", "dvc prefect great_expectations"),
        ("plantflow.params", "torch timm sklearn"),
    ],
)
def test_heavy_libraries_are_imported_lazily(module, absent):
    imported_modules = run_command(
        sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"
    ).split()
    assert not set(absent.split()) & set(imported_modules)
