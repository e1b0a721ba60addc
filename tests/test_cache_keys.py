"""Which edits to plantflow's own code change which cache keys."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from plantflow.runtime.code_fingerprint import PACKAGE_DIRECTORY
from plantflow.runtime.fingerprint import compute_fingerprint
from tests.project import run_command

SCRIPT = """
import json
from pathlib import Path
from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.fold_runner import FoldRunner
from plantflow.runtime.code_fingerprint import compute_cache_key
from plantflow.tasks.factory import create_task

frozen = {"features": ["statistics"], "classifier": "ridge"}
experiments = {
    "plain": {"model": frozen},
    "smote": {"model": frozen, "balance": "smote"},
    "flip": {"model": frozen, "balance": "flip"},
    "svm": {"model": frozen | {"classifier": "svm"}},
    "finetune": {"model": {"finetune": "resnet18"}},
}
keys = {
    name: FoldRunner(Experiment(preprocess="raw", **spec), None, None, 0, Path())._experiment_key
    for name, spec in experiments.items()
}
keys["task"] = create_task("ab").compute_cache_key()
keys["decoding"] = compute_cache_key("plantflow.images.collection")
print(json.dumps(keys))
"""
ALL_EXPERIMENTS = {"plain", "smote", "flip", "svm", "finetune"}


def compute_keys(package_parent):
    env = {"PYTHONPATH": str(package_parent)}
    return json.loads(run_command(sys.executable, "-P", "-c", SCRIPT, env=env))


@pytest.fixture(scope="module")
def original_keys():
    return compute_keys(PACKAGE_DIRECTORY.parent)


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("models/base.py", '"""The contract of', '# A comment\n"""The interface of', set()),
        ("balancing/base.py", 'description="', 'description="Edited. ', set()),
        ("tasks/multiclass_scores.py", "import numpy", "import os\nimport numpy", set()),
        ("images/labels.py", "import unicodedata", "import os, unicodedata", set()),
        ("balancing/flip.py", '"horizontal": (1,)', '"horizontal": (0,)', {"flip"}),
        ("balancing/algorithms/interpolation.py", "2**31", "2**30", {"smote"}),
        ("models/classifiers/svm.py", "coef0=1", "coef0=2", {"svm"}),
        ("models/networks/training.py", "import math", "import math, os", {"finetune"}),
        ("models/pipeline.py", "np.concatenate", "np.hstack", ALL_EXPERIMENTS),
        ("images/collection.py", "[:32]", "[:31]", {"decoding"}),
    ],
)
def test_an_edit_changes_the_keys_that_depend_on_it(original_keys, file, old, new, expected):
    shutil.copytree(PACKAGE_DIRECTORY, "copy/plantflow")
    source = Path("copy/plantflow", file).read_text("utf-8")
    assert old in source
    Path("copy/plantflow", file).write_text(source.replace(old, new), "utf-8")
    keys = compute_keys(Path("copy").absolute())
    assert {name for name in keys if keys[name] != original_keys[name]} == expected


def test_the_hash_that_assigns_folds_keeps_its_values():
    assert compute_fingerprint(0, "leaf-7") == "86eda3ea5539e0ac8e87bc99fe4e53e4"
