"""From a directory of leaf images to cross-validated scores, a report and a model."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plantflow.api import Run, load_run, run_study
    from plantflow.inference.predictor import Diagnosis, Predictor
    from plantflow.runtime.errors import UserError

__version__ = "0.2.0"
__all__ = ["Diagnosis", "Predictor", "Run", "UserError", "load_run", "run_study"]

# Imported on first use, so that each command and stage loads only what it needs.
_LAZY_MODULES = {
    **dict.fromkeys(("Run", "load_run", "run_study"), "plantflow.api"),
    **dict.fromkeys(("Diagnosis", "Predictor"), "plantflow.inference.predictor"),
    "UserError": "plantflow.runtime.errors",
}

# These libraries send telemetry unless it is disabled before they are imported.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'plantflow' has no attribute '{name}'")
    return getattr(importlib.import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
