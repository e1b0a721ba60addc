"""The quality gate."""

from collections.abc import Iterator

from plantflow.publishing.changes import RunComparison, RunReports
from plantflow.publishing.settings import PublishSettings


def list_gate_failures(
    reports: RunReports, comparison: RunComparison | None, settings: PublishSettings
) -> Iterator[str]:
    """Yield one message for each check that `reports` fails. A first run has no `comparison`."""
    if (aca := reports.headline["aca"]) < settings.min_aca:
        yield f"ACA is {aca:.1%}, under publish.min_aca ({settings.min_aca:.1%})."
    limit = settings.min_aca if settings.min_holdout_aca is None else settings.min_holdout_aca
    if (aca := reports.headline.get("holdout_aca", 1)) < limit:
        yield f"ACA on the holdout is {aca:.1%}, under publish.min_holdout_aca ({limit:.1%})."
    for label, recall in reports.classes.recall.items():
        if recall < settings.min_recall:
            yield f"Recall of '{label}' is {recall:.1%}, under publish.min_recall."
    if not comparison:
        return
    for row in comparison.classes.itertuples():
        if not row.image_count:
            yield f"Class '{row.Index}' of the previous run has no images."
        elif row.image_count < (1 - settings.max_photo_loss) * row.image_count_previous:
            counts = f"{row.image_count_previous:.0f} to {row.image_count:.0f}"
            yield f"'{row.Index}' fell from {counts} images."
    if (change := comparison.aca_change) and -change.difference > change.margin:
        yield (
            f"On the images that both runs share, ACA fell by {-100 * change.difference:.1f} "
            f"points; the 95% margin of error is {100 * change.margin:.1f}."
        )
