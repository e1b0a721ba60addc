"""Methods from a project's `plugins` directory and from installed packages."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

from plantflow import Predictor, UserError
from plantflow.evaluation.experiment import Experiment
from plantflow.plugins import (
    Balancer,
    BalancingResult,
    Classifier,
    DenseClassifier,
    HandcraftedExtractor,
    Output,
    Step,
    checks,
    register,
)
from plantflow.preprocessing.base import STEPS
from plantflow.runtime.code_fingerprint import compute_code_fingerprint
from plantflow.runtime.context import ProjectContext
from tests.example_plugins import OTHER_KINDS_EXPERIMENT, OTHER_KINDS_SOURCE, write_plugin
from tests.factories import make_dataset, make_dataset_folds, make_labels, make_runner, run_fold
from tests.project import ProjectDriver, assert_same_results, run_command

MANUAL = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
GAMMA_SOURCE, GAMMA_PARAMS = re.findall(r"```(?:python|yaml)\n(.*?)```", MANUAL, re.DOTALL)
AFTER_TRAINING = {"evaluate", "refit", "export", "explain", "report"}
GREY = np.full((1, 1, 3), 64, np.uint8)


def add_gamma_experiment(project):
    with project.edit_params() as params:
        params["preprocess"] |= YAML(typ="safe").load(GAMMA_PARAMS)["preprocess"]
        model = {"features": ["statistics"]}
        params["experiments"]["gamma"] = {"preprocess": "brightened", "model": model}


def sum_confidences(project):
    return project.read_table("predictions").groupby("experiment").confidence.sum()


def test_the_manuals_plugin_runs_and_an_edit_reruns_only_what_uses_it(project):
    assert len(GAMMA_SOURCE.splitlines()) < 25
    file = write_plugin(GAMMA_SOURCE, project_directory=project.directory)
    add_gamma_experiment(project)
    own_stages = {"preprocess@brightened", "features@gamma", "synthesize@gamma", "train@gamma"}
    assert project.run_repro() - AFTER_TRAINING == {"configure", *own_stages}
    before = sum_confidences(project)

    file.write_text(GAMMA_SOURCE.replace("Gamma correction", "A power law"))
    assert project.run_repro() == {"configure"}
    file.write_text(GAMMA_SOURCE.replace("255 * (", "155 * ("))
    assert project.run_repro("evaluate") == {"configure", *own_stages, "evaluate"}
    is_unchanged = (sum_confidences(project) == before).to_dict()
    assert is_unchanged == {"plain": True, "smote": True, "gamma": False}


def test_an_installed_plugin_runs_and_dvc_sees_it_change(project, tmp_path):
    site = tmp_path / "site"
    (metadata_directory := site / "leaf_tools-1.0.dist-info").mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: leaf-tools\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[plantflow.plugins]\na = leaf_tools\n")
    (site / "leaf_tools.py").write_text(GAMMA_SOURCE)
    env = {"PYTHONPATH": str(site)}
    add_gamma_experiment(project)
    assert "preprocess@brightened" in project.run_repro("preprocess@brightened", env=env)
    assert project.run_repro("preprocess@brightened", env=env) == set()
    (site / "leaf_tools.py").write_text(GAMMA_SOURCE.replace("255 * (", "0.5 * 255 * ("))
    assert "preprocess@brightened" in project.run_repro("preprocess@brightened", env=env)

    shutil.rmtree(site)
    assert "run-plantflow-prepare" in project.run_command("dvc", "repro", expect_success=False)
    assert "unknown preprocessing step 'gamma'" in project.run_command(
        "plantflow", "prepare", expect_success=False
    )
    with project.edit_params() as params:
        params["preprocess"]["brightened"] = []
    project.run_command("plantflow", "prepare")
    assert project.run_repro("configure") == {"configure"}


def test_a_model_and_a_published_run_carry_their_plugins_but_never_run_them_unasked(
    project, tmp_path
):
    marker = tmp_path / "imported"
    source = f"{OTHER_KINDS_SOURCE}\nopen({str(marker)!r}, 'w').close()\n"
    file = write_plugin(source, "mine.py", project.directory)
    write_plugin(GAMMA_SOURCE, project_directory=project.directory)
    with project.edit_params() as params:
        params["experiments"] = {"mine": OTHER_KINDS_EXPERIMENT}
    project.run_repro()
    project.run_command("plantflow", "publish", "--force")
    assert "percentiles: plugins/mine.py" in (project / "model/README.md").read_text()
    config = json.loads((project / "model/model.json").read_text())
    assert [plugin["name"] for plugin in config["plugins"]] == ["percentiles", "centroids"]
    expected = project.run_command("plantflow", "predict", project / "outside")

    shutil.copytree(project / "model", "moved")
    assert [path.name for path in Path("moved/plugins").iterdir()] == ["mine.py"]
    marker.unlink()
    with pytest.raises(UserError, match=r"needs the plug-in 'percentiles'.*--plugins moved"):
        Predictor("moved")
    retrain = "plantflow", "retrain", project / "published/latest", "again"
    assert "--run-plugins" in run_command(*retrain, expect_success=False)
    assert not marker.exists()
    options = "--model", "moved", "--plugins", "moved/plugins"
    assert run_command("plantflow", "predict", project / "outside", *options) == expected
    run_command(*retrain, "--run-plugins")
    assert_same_results(ProjectDriver(Path("again")), project)

    file.write_text(source.replace("[1, 50, 99]", "[5, 50, 95]"))
    assert "has changed" in project.run_command(
        "plantflow", "predict", "outside", expect_success=False
    )


def test_two_projects_and_two_versions_of_a_file_never_share_a_class():
    def apply_gamma(project_directory):
        with ProjectContext.create(project_directory).activate():
            step = STEPS.parse("gamma")
            return step(GREY).max(), compute_code_fingerprint(methods=step)

    for name in ("first", "second", "copy"):
        write_plugin(GAMMA_SOURCE, project_directory=name)
    original = apply_gamma("first")
    assert apply_gamma("second") == apply_gamma("copy") == original
    write_plugin(GAMMA_SOURCE.replace("255 * (", "155 * ("), project_directory="second")
    edited = apply_gamma("second")
    assert edited[0] < original[0]
    assert edited[1] != original[1]
    assert apply_gamma("first") == original
    with pytest.raises(ValueError, match="unknown preprocessing step 'gamma'"):
        apply_gamma("third")


@pytest.mark.parametrize(
    ("name", "content", "is_covered"),
    [("scale.py", "MAX = 155", True), ("table.csv", "2", True), ("other.py", "A = 2", False)],
)
def test_a_plugins_key_covers_the_files_that_it_can_use(name, content, is_covered):
    write_plugin(GAMMA_SOURCE.replace("import numpy", "from .scale import MAX\nimport numpy"))
    for file_name in ("scale.py", "table.csv", "other.py"):
        write_plugin("MAX = 255", file_name)
    before = compute_code_fingerprint(methods=STEPS.parse("gamma"))
    write_plugin(content, name)
    assert (compute_code_fingerprint(methods=STEPS.parse("gamma")) != before) == is_covered


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy as np", "import numpi", r"gamma\.py, line 1 .*No module named 'numpi'"),
        ("Gamma(Step):", "Gamma(Step)", r"gamma\.py .*SyntaxError.*line 8"),
        ('    name = "gamma"\n', "", "Gamma needs a name"),
        ("__call__", "apply", "Gamma must implement __call__"),
        ("(Step)", "", "needs a subclass of Step"),
        ('"gamma"', '"clahe"', r"'clahe' is registered by both plugins/gamma\.py and plantflow"),
    ],
)
def test_a_mistake_in_a_plugin_is_named(old, new, message):
    write_plugin(GAMMA_SOURCE.replace(old, new))
    with pytest.raises(UserError, match=message):
        STEPS.list_classes()


def test_plugins_of_each_kind_pass_the_checks():
    write_plugin(GAMMA_SOURCE)
    write_plugin(OTHER_KINDS_SOURCE, "mine.py")
    experiment = Experiment.model_validate(OTHER_KINDS_EXPERIMENT)
    checks.check_step(STEPS.parse("gamma"))
    checks.check_extractor(*experiment.model.features)
    checks.check_classifier(experiment.model.classifier)
    checks.check_balancer(experiment.balance)


class FloatStep(Step):
    name = "float_step"

    def __call__(self, image):
        return image / 255


class RowMeans(HandcraftedExtractor):
    name = "row_means"

    def extract_features(self, image):
        return image.mean(axis=(1, 2))


class UnseededClassifier(Classifier):
    name = "unseeded"

    def fit(self, data):
        weights = data.features.T @ data.indicators / 100
        return DenseClassifier([weights * np.random.default_rng().uniform(1, 2)], [np.zeros(3)])


@register
class UndeclaredWeights(Balancer):
    name = "undeclared_weights"

    def balance(self, data, model):
        return BalancingResult(sample_weight=np.ones(len(data.train)))


class ShortWeights(UndeclaredWeights):
    produces = Output.SAMPLE_WEIGHT

    def balance(self, data, model):
        return BalancingResult(sample_weight=np.ones(3))


@pytest.mark.parametrize(
    ("check", "method_class", "message"),
    [
        (checks.check_step, FloatStep, "must be uint8"),
        (checks.check_extractor, RowMeans, "one length"),
        (checks.check_classifier, UnseededClassifier, "seed must determine"),
        (checks.check_balancer, UndeclaredWeights, "must declare sample weight"),
        (checks.check_balancer, ShortWeights, "a weight per image"),
    ],
)
def test_a_check_names_the_broken_rule(check, method_class, message):
    with pytest.raises(AssertionError, match=message):
        check(method_class())


def test_a_fold_rejects_an_output_that_the_balancer_did_not_declare():
    dataset = make_dataset(make_labels([12, 6]))
    with pytest.raises(UserError, match="returned sample weight"):
        run_fold(
            make_runner(dataset, "undeclared_weights"), make_dataset_folds(dataset, folds=3)[0]
        )
