"""Where stages write, relative to the project: `train@baseline` writes `work/train/baseline`."""

from pathlib import Path

WORK = Path("work")
REPORTS = Path("reports")
MODEL = Path("model")
LOCAL_STATE = Path(".plantflow")
WORKER_CHECKOUT = LOCAL_STATE / "gpu-worker"

IMAGES = REPORTS / "images.parquet"
MATCHES = REPORTS / "matches.parquet"
GROUPS = REPORTS / "groups.csv"
AUDIT = REPORTS / "audit.json"
SUSPECTS = REPORTS / "suspects.parquet"
VALIDATION = REPORTS / "validation.json"
PREDICTIONS = REPORTS / "predictions.parquet"
METRICS = REPORTS / "metrics.parquet"
CLASSES = REPORTS / "classes.parquet"
SUMMARY = REPORTS / "summary.parquet"
EFFECTS = REPORTS / "effects.parquet"
PAPER = REPORTS / "paper"
CURVES = REPORTS / "curves.parquet"
QUALITY = REPORTS / "quality.parquet"
HEADLINE = REPORTS / "metrics.json"
HOLDOUT = REPORTS / "holdout.parquet"
TIMINGS = REPORTS / "timings.parquet"
PLOTS = REPORTS / "plots"
PAGE = REPORTS / "index.html"

CONFIGURE = WORK / "configure"
COMPUTE_SETTINGS = CONFIGURE / "compute.json"
STAGE_PATHS = CONFIGURE / "paths.json"
INGEST = WORK / "ingest"
SPLIT_IMAGES = WORK / "split" / "photos.parquet"
SPLIT_HOLDOUT = WORK / "split" / "holdout.parquet"
SPLIT_FOLDS = WORK / "split" / "folds.parquet"
SCORES = WORK / "evaluate" / "scores.json"
SELECTION = WORK / "evaluate" / "selection.json"
REFIT = WORK / "refit"


def get_stage_address(stage: str, name: str | None = None) -> str:
    """Return a stage's name in DVC."""
    return f"{stage}@{name}" if name else stage


def get_output_directory(stage: str, name: str | None = None) -> Path:
    return WORK / stage / (name or "")


def get_settings_file(address: str) -> Path:
    return CONFIGURE / f"{address}.json"


def get_checksum_file(address: str) -> Path:
    return WORK / "checksums" / f"{address}.json"


def get_timing_file(address: str) -> Path:
    return WORK / "timings" / f"{address}.json"
