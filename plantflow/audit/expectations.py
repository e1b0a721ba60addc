"""The Great Expectations suites over the manifest and its classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import great_expectations as gx
import pandas as pd
from great_expectations import expectations as gxe
from great_expectations.data_context.types.base import ProgressBarsConfig

from plantflow.audit.limits import ValidationSettings
from plantflow.runtime.errors import format_names

_UNREADABLE_STATUSES = ["empty", "cut_off", "unreadable", "too_large"]


@dataclass(frozen=True)
class Check:
    title: str
    expectation: Any
    failure_outcome: Literal["stop", "flag"]
    message_template: str  # may contain {names}, the failing classes or files, and {count}


def validate_manifest(
    manifest: pd.DataFrame, settings: ValidationSettings, fold_count: int, min_group_count: int
) -> dict:
    """Return the content of validation.json. Each check's outcome is `pass`, `flag` or `stop`.

    A class with fewer than `min_group_count` groups stops the run, and one with fewer than
    `fold_count` is flagged.
    """
    rows = manifest[
        (manifest.source == "images")
        & manifest.status.isin(["ok", "no_label", *_UNREADABLE_STATUSES])
    ]
    classes = _count_classes(rows)
    files = rows.set_index("path")[["status"]]
    results = [
        *_run_suite("files", files, _build_file_checks(settings)),
        *_run_suite("classes", classes, _build_class_checks(settings, fold_count, min_group_count)),
    ]
    holdout = manifest[(manifest.source == "holdout") & (manifest.status == "ok")]
    if len(holdout):
        labels = holdout.set_index("label", drop=False)[["label"]].rename_axis(None)
        results += _run_suite("holdout", labels, _build_holdout_checks(classes.index.tolist()))
    return {
        "checks": results,
        "imbalance_ratio": float(classes.photos.max() / max(classes.photos.min(), 1)),
        "classes": classes[["photos", "groups"]].to_dict("index"),
    }


def _count_classes(manifest: pd.DataFrame) -> pd.DataFrame:
    """Count the usable images and groups of each class, including classes with none."""
    usable = manifest[manifest.status == "ok"].groupby("label").group
    classes = pd.DataFrame({"photos": usable.size(), "groups": usable.nunique()})
    classes = classes.reindex(sorted(manifest.label.dropna().unique()), fill_value=0)
    return classes.assign(imbalance=classes.photos.max() / classes.photos.clip(1))


def _build_file_checks(settings: ValidationSettings) -> list[Check]:
    def expect_max_fraction(statuses: list[str], max_fraction: float) -> Any:
        return gxe.ExpectColumnValuesToNotBeInSet(
            column="status", value_set=statuses, mostly=1 - max_fraction
        )

    return [
        Check(
            f"At most {settings.max_unreadable:.0%} of files are unreadable",
            expect_max_fraction(_UNREADABLE_STATUSES, settings.max_unreadable),
            "stop",
            "{count} files are unreadable: {names}. reports/images.parquet lists the reasons. "
            "Copy them again, or raise validate.max_unreadable.",
        ),
        Check(
            f"At most {settings.max_unlabelled:.0%} of images have no class",
            expect_max_fraction(["no_label"], settings.max_unlabelled),
            "stop",
            "{count} images have no class: {names}. Put them in a directory per class or in a "
            "table named by data.labels, or raise validate.max_unlabelled.",
        ),
    ]


def _build_class_checks(
    settings: ValidationSettings, fold_count: int, min_group_count: int
) -> list[Check]:
    expect_between = gxe.ExpectColumnValuesToBeBetween
    return [
        Check(
            "There are at least two classes",
            gxe.ExpectTableRowCountToBeBetween(min_value=2),
            "stop",
            "There are fewer than two classes. Set data.images to a directory with one "
            "subdirectory per class, or set data.labels to a label table.",
        ),
        Check(
            f"Each class has at least {settings.min_photos} images",
            expect_between(column="photos", min_value=settings.min_photos),
            "stop",
            f"Class {{names}} has fewer than {settings.min_photos} usable images. "
            "Add images, or exclude the class in data.classes.",
        ),
        Check(
            f"Each class has at least {min_group_count} groups",
            expect_between(column="groups", min_value=min_group_count),
            "stop",
            f"Class {{names}} has fewer than {min_group_count} groups (leaves, plants or distinct "
            "images), too few for both training and testing. Add images of other leaves, or "
            "exclude the class in data.classes.",
        ),
        Check(
            f"Each class has a group for each of the {fold_count} folds",
            expect_between(column="groups", min_value=fold_count),
            "flag",
            f"Class {{names}} has fewer groups than the {fold_count} folds. "
            "Some folds do not test it, and its score is uncertain.",
        ),
        Check(
            f"The imbalance ratio is at most {settings.max_imbalance:g}",
            expect_between(column="imbalance", max_value=settings.max_imbalance),
            "flag",
            f"Class {{names}} is over {settings.max_imbalance:g} times smaller than the largest. "
            "Compare models by ACA, not by accuracy.",
        ),
    ]


def _build_holdout_checks(classes: list[str]) -> list[Check]:
    return [
        Check(
            "The holdout has only classes that are trained",
            gxe.ExpectColumnValuesToBeInSet(column="label", value_set=classes),
            "flag",
            "{count} holdout images are of a class that is not trained: {names}. "
            "They are excluded from all scores.",
        )
    ]


def _run_suite(name: str, table: pd.DataFrame, checks: list[Check]) -> Iterator[dict]:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas(name).add_dataframe_asset(name)
    batch = asset.add_batch_definition_whole_dataframe(name).get_batch(
        {"dataframe": table.reset_index(drop=True)}
    )
    suite = gx.ExpectationSuite(name)
    for index, check in enumerate(checks):
        suite.add_expectation(check.expectation.copy(update={"meta": {"check": index}}))
    suite_result = batch.validate(suite, result_format="COMPLETE")
    results = {result.expectation_config.meta["check"]: result for result in suite_result.results}
    for index, check in enumerate(checks):
        result = results[index]
        if not result.success and not result.result:
            raise RuntimeError(f"'{check.title}' could not be checked: {result.exception_info}")
        failing_names = table.index[result.result.get("unexpected_index_list") or []]
        message = check.message_template.format(
            names=format_names(failing_names.unique()), count=len(failing_names)
        )
        yield {
            "title": check.title,
            "expectation": result.expectation_config.type,
            "outcome": "pass" if result.success else check.failure_outcome,
            "problem": None if result.success else message,
        }
