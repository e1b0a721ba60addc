"""A stored file that is corrupted or deleted is computed again or named. It changes no score."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from plantflow.images.sample import write_sample
from plantflow.runtime import memo
from plantflow.runtime.checkpoint import Checkpoint
from plantflow.runtime.errors import CorruptFileError
from plantflow.runtime.files import read_json
from plantflow.stages import layout, train
from tests.in_process import run_stage, run_through_evaluate
from tests.project import assert_same_results

PARAMS = {
    "data": {"images": "photos", "size": 64},
    "split": {"folds": 3},
    "preprocess": {"raw": []},
    "experiments": {
        "e": {"preprocess": "raw", "balance": "smote", "model": {"features": ["colour"]}}
    },
}
ADDRESSES = [
    "split",
    "preprocess@raw",
    "features@e",
    "synthesize@e",
    "train@e",
    "evaluate",
    "refit",
    "export",
]


def corrupt_file(file, fault, rng):
    """Change `file` in place, so that its hard links change too."""
    content = bytearray(file.read_bytes())
    file.chmod(0o644)
    if fault == "delete":
        file.unlink()
    elif fault == "truncate":
        file.write_bytes(content[: rng.integers(len(content))])
    else:
        start = len(content) // 3 if fault == "zero" else rng.integers(len(content))
        count = len(content) // 3 if fault == "zero" else 1
        content[start : start + count] = bytes(count) if fault == "zero" else [content[start] ^ 1]
        file.write_bytes(content)


@pytest.fixture
def finished_stages(monkeypatch, tmp_path):
    (tmp_path / "original").mkdir()
    monkeypatch.chdir("original")
    write_sample(Path("photos"), {"healthy": 9, "rust": 6})
    run_through_evaluate(PARAMS)
    for stage in ("refit", "export"):
        run_stage(stage)


@pytest.mark.slow
@pytest.mark.usefixtures("finished_stages")
def test_random_faults_give_the_same_scores_or_name_the_file():
    rng, outcomes = np.random.default_rng(0), []
    expected = pd.read_parquet(layout.PREDICTIONS), layout.HEADLINE.read_text()
    directories = "work", "reports", ".plantflow/memo"
    for directory in directories:
        shutil.copytree(directory, Path("../backup", directory))
    for _ in range(120):
        files = [file for name in directories for file in Path(name).rglob("*") if file.is_file()]
        file = rng.choice(sorted(file for file in files if file.stat().st_size))
        # As with DVC, the stage that wrote the file is not run again, and those after it are.
        stage_paths = read_json(layout.STAGE_PATHS)
        writers = [
            i
            for i, a in enumerate(ADDRESSES)
            if any(map(file.is_relative_to, stage_paths[a]["outs"]))
        ]
        addresses = ADDRESSES[max(writers, default=-1) + 1 :]
        if file.is_relative_to("reports") and writers and writers[0] >= ADDRESSES.index("evaluate"):
            continue  # a final result, which the test below covers
        corrupt_file(file, rng.choice(["zero", "flip", "truncate", "delete"]), rng)
        try:
            for address in addresses:
                run_stage(*address.split("@"))
        except CorruptFileError as error:
            outcomes.append("named" if file.resolve() in map(Path.resolve, error.files) else error)
        else:
            pd.testing.assert_frame_equal(
                pd.read_parquet(layout.PREDICTIONS), expected[0], check_exact=True
            )
            assert layout.HEADLINE.read_text() == expected[1]
            outcomes.append("same")
        for directory in directories:
            shutil.rmtree(directory)
            shutil.copytree(Path("../backup", directory), directory)
    assert set(outcomes) == {"named", "same"}


def test_corrupt_files_in_dvcs_cache_are_named_and_then_computed_again(project, finished_project):
    project.run_command("dvc", "checkout", "--relink")
    for pattern, command in {
        "work/features/plain/0/*.arrow": (
            "dvc",
            "repro",
            "--force",
            "--single-item",
            "train@plain",
        ),
        "reports/summary.parquet": ("plantflow", "scores"),
    }.items():
        (file,) = project.directory.glob(pattern)
        corrupt_file(file, "zero", None)
        file.chmod(0o444)  # DVC trusts a read-only file in its cache
        output = project.run_command(*command, expect_success=False)
        assert f"{file.name}, an output of the stage" in output
        project.run_repro()
        assert file.read_bytes() == next(finished_project.directory.glob(pattern)).read_bytes()
    assert_same_results(project, finished_project)


@pytest.mark.slow
@pytest.mark.usefixtures("finished_stages")
@pytest.mark.parametrize("is_forced", [False, True])
def test_train_loses_no_fold_if_the_memo_is_cleared_meanwhile(monkeypatch, is_forced):
    def map_folds_and_clear(function, folds, *_):
        results = [function(fold) for fold in folds]
        shutil.rmtree(results[0]) if is_forced else memo.clear_entries()
        return results

    monkeypatch.setattr(train, "map_folds", map_folds_and_clear)
    if is_forced:
        with pytest.raises(OSError, match="was deleted"):
            run_stage("train", "e")
    else:
        run_stage("train", "e")
    assert pd.read_parquet("work/train/e/predictions.parquet").fold.nunique() == 3


@pytest.mark.parametrize("fault", ["zero", "truncate", "delete"])
def test_corrupt_checkpoint_is_ignored(fault):
    checkpoint = Checkpoint(Path("state.resume"))
    checkpoint.save({"weights": torch.ones(10_000)})
    assert checkpoint.load()["weights"].sum() == 10_000
    corrupt_file(Path("state.resume"), fault, np.random.default_rng(0))
    assert checkpoint.load() is None
