"""Running stages as functions in the working directory, which is faster than through DVC."""

import json
import shutil
from pathlib import Path

from plantflow.runtime.code_fingerprint import PACKAGE_DIRECTORY
from plantflow.stages import runner
from plantflow.stages.configure import run_configure


def run_stage(*stage_and_name):
    runner.run_stage(runner.open_configured_project("."), *stage_and_name)


def run_through_evaluate(params):
    for name in ("weights", "plugins"):
        Path(name).mkdir(exist_ok=True)
    shutil.copy(PACKAGE_DIRECTORY.parent / "dvc.yaml", ".")
    Path("params.yaml").write_text(json.dumps(params))
    run_configure(Path())
    for stage in ("ingest", "audit", "validate", "split"):
        run_stage(stage)
    for chain in params["preprocess"]:
        run_stage("preprocess", chain)
    for name in params["experiments"]:
        for stage in ("features", "synthesize", "train"):
            run_stage(stage, name)
    run_stage("evaluate")
