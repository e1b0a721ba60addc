"""Stop the run if the images cannot give a valid result, and flag what weakens one."""

import pandas as pd

from plantflow.audit.expectations import validate_manifest
from plantflow.audit.limits import ValidationSettings
from plantflow.evaluation.folds import SplitSettings
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError
from plantflow.runtime.files import write_json
from plantflow.runtime.progress import log_message
from plantflow.stages import layout


def run_validate(
    project: ProjectContext, settings: ValidationSettings, split: SplitSettings
) -> None:
    manifest = pd.read_parquet(project / layout.IMAGES)
    result = validate_manifest(manifest, settings, split.folds, split.test_block_count + 1)
    write_json(project / layout.VALIDATION, result)
    for check in result["checks"]:
        if check["outcome"] == "stop":
            raise UserError(check["problem"])
    log_message(
        f"{len(result['classes'])} classes, imbalance ratio {result['imbalance_ratio']:.1f}"
    )
    for check in result["checks"]:
        if check["outcome"] == "flag":
            log_message(f"Flagged: {check['problem']}")
