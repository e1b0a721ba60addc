"""The data, code and hardware that produced a run."""

import platform
import shutil
import subprocess
from pathlib import PurePath
from typing import Any

import plantflow
from plantflow.report.results import ReportData
from plantflow.runtime.code_fingerprint import compute_package_fingerprint, get_library_versions
from plantflow.runtime.context import get_context
from plantflow.runtime.fingerprint import compute_fingerprint


def collect_provenance(report: ReportData) -> dict[str, str]:
    usable = report.images[report.images.status == "ok"][["source", "id", "label", "group"]]
    libraries = ", ".join(f"{name} {version}" for name, version in get_library_versions().items())
    return {
        "Data fingerprint": compute_fingerprint(sorted(usable.to_numpy().tolist())),
        "Experiments compared": str(len(report.summary)),
        "plantflow": f"{plantflow.__version__}, code {compute_package_fingerprint()[:12]}",
        "Libraries": f"Python {platform.python_version()}, {libraries}",
        "Project's commit": _get_commit_hash(),
        "Trained on": "; ".join(report.timings.hardware[report.timings.stage == "train"].unique()),
    }


def redact_paths(params: dict[str, Any]) -> dict[str, Any]:
    """Return `params` with each path under `data` reduced to its last component."""
    paths = {key: params["data"][key] for key in ("images", "labels", "groups", "holdout")}
    names = {key: path and PurePath(path).name for key, path in paths.items()}
    return params | {"data": params["data"] | names}


def _get_commit_hash() -> str:
    if not shutil.which("git"):
        return "none"
    result = subprocess.run(
        ["git", "-C", get_context().directory, "rev-parse", "--short=12", "HEAD"],
        capture_output=True,
        text=True,
    )
    return "none" if result.returncode else result.stdout.strip()
