"""Helpers that drive a real project through its commands."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import chdir, contextmanager, suppress

import pandas as pd
import psutil
import pytest
from ruamel.yaml import YAML

from plantflow.images.sample import write_sample
from tests.factories import make_tiny_network

SMALL_MODEL = {"features": [{"mobilenet_v3": {"size": 64}}], "classifier": "logistic"}
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git on the path")


def run_command(*command, cwd=None, expect_success=True, env=None):
    result = subprocess.run(
        [str(argument) for argument in command],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert (result.returncode == 0) == expect_success, result.stdout
    assert "Traceback" not in result.stdout, result.stdout
    assert "nanobind: leaked" not in result.stdout, result.stdout
    return result.stdout


def wait_until(condition, timeout_seconds=300, poll_interval=0.02):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(poll_interval)
    return result


def kill_process_tree(process):
    """Kill `process`, which the test started, and all its descendants."""
    with suppress(psutil.NoSuchProcess):
        for member in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ProjectDriver:
    def __init__(self, directory):
        self.directory = directory

    @classmethod
    def create(cls, directory):
        write_sample(directory / "photos", {"healthy": 18, "rust": 9, "blight": 6})
        write_sample(directory / "outside", {"healthy": 3, "rust": 3, "mosaic": 2}, seed=1)
        inputs = "--images", directory / "photos", "--holdout", directory / "outside"
        run_command("plantflow", "init", directory, *inputs)
        project = cls(directory)
        with project.edit_params() as params:
            params["data"]["size"] = 64
            params["split"]["folds"] = 3
            params["experiments"] = {
                "plain": {"preprocess": "raw", "model": dict(SMALL_MODEL)},
                "smote": {"preprocess": "enhanced", "balance": "smote", "model": SMALL_MODEL},
            }
        return project

    def copy(self, directory, include_outputs=True):
        outputs = "work", "model", "cache", "shards", "folds"
        outputs += "dvc.lock", "*.parquet", "metrics.json"
        ignore = shutil.ignore_patterns("tmp", *(() if include_outputs else outputs))
        return ProjectDriver(
            shutil.copytree(self.directory, directory, symlinks=True, ignore=ignore)
        )

    def __truediv__(self, name):
        return self.directory / name

    def run_command(self, *command, **options):
        return run_command(*command, cwd=self.directory, **options)

    def run_repro(self, *arguments, **options):
        """Run the pipeline, and return the stages that ran."""
        output = self.run_command("dvc", "repro", *arguments, **options)
        return set(re.findall(r"Running stage '(.*?)'", output))

    def add_network(self, name="tuned", **options):
        """Add an experiment whose folds take long enough to be interrupted."""
        with chdir(self.directory), self.edit_params() as params:
            model = make_tiny_network(**{"epochs": 30, "patience": 30, "batch_size": 4, **options})
            params["experiments"][name] = {"preprocess": "raw", "model": model}
        return self

    def start_process(self, *command, log, env=None):
        """Start `command` in a new process group, with its output in the file `log`."""
        with log.open("w") as file:
            return subprocess.Popen(
                [str(argument) for argument in command],
                cwd=self.directory,
                env={**os.environ, **(env or {})},
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def commit_all(self):
        self.run_command("git", "add", "-A")
        self.run_command(
            "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."
        )

    @contextmanager
    def edit_params(self):
        yaml = YAML(typ="safe")
        yaml.sort_base_mapping_type_on_output = False
        params = yaml.load(self / "params.yaml")
        yield params
        # Through JSON, so that shared blocks are written out and not as anchors.
        yaml.dump(json.loads(json.dumps(params)), self / "params.yaml")

    def read_table(self, name):
        return pd.read_parquet(self / "reports" / f"{name}.parquet")

    @property
    def headline(self):
        return json.loads((self / "reports/metrics.json").read_text())


def assert_same_results(actual, expected):
    pd.testing.assert_frame_equal(
        actual.read_table("predictions"), expected.read_table("predictions"), check_exact=True
    )
    scores_file = "work/evaluate/scores.json"
    assert (actual / scores_file).read_text() == (expected / scores_file).read_text()
