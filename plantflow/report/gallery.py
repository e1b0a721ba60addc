"""The report's thumbnails. They are encoded from pixels, so they carry no EXIF metadata."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from plantflow.audit.findings import select_label_conflicts
from plantflow.images.contact_sheets import encode_jpeg, make_contact_sheet
from plantflow.images.store import VIEW_SEPARATOR
from plantflow.report.results import ReportData

_THUMBNAIL_SIZE = 128
_MAX_ITEMS = 6


@dataclass(frozen=True)
class GalleryItem:
    jpeg: bytes
    title: str
    paths: Sequence[str]
    width: int


def _create_item(report: ReportData, images: pd.DataFrame, title: str) -> GalleryItem:
    images = images.head(3)
    contact_sheet = make_contact_sheet([[report.decoded[id] for id in images.id]], _THUMBNAIL_SIZE)
    return GalleryItem(
        encode_jpeg(contact_sheet), title, images.path.tolist(), contact_sheet.shape[1]
    )


def create_audit_galleries(report: ReportData) -> dict[str, list[GalleryItem]]:
    """Return the first `_MAX_ITEMS` audit findings of each kind, by gallery title."""
    usable, audited = report.usable_images, report.images.dropna(subset="picture")

    def create_items_by(images: pd.DataFrame, column: str) -> list[GalleryItem]:
        selected = images[images[column].isin(images[column].drop_duplicates().head(_MAX_ITEMS))]
        return [
            _create_item(report, members, " / ".join(members.label.unique()))
            for _, members in selected.groupby(column)
        ]

    by_id = audited.drop_duplicates("id").set_index("id", drop=False)
    leaf_matches = report.matches[report.matches.kind == "leaf"].head(_MAX_ITEMS)
    leaked = audited[audited.picture.isin(audited.picture[audited.status == "in_training"])]
    duplicates = usable[usable.picture.duplicated(keep=False)]
    conflicts = select_label_conflicts(report.images)
    galleries = {
        "Copies of one image": create_items_by(duplicates, "picture"),
        "Copies under different classes": create_items_by(conflicts, "picture"),
        "Holdout images that repeat a training image": create_items_by(leaked, "picture"),
        "One leaf shot again": [
            _create_item(report, by_id.loc[[pair.first, pair.second]], by_id.label[pair.first])
            for pair in leaf_matches.itertuples()
        ],
    }
    for flaw, flawed in usable.groupby("flaw"):
        galleries[f"{flaw.capitalize()} ({len(flawed)})"] = create_items_by(flawed, "path")
    galleries["Likeliest wrong labels"] = [
        _create_item(
            report, usable[usable.path == row.path], f"{row.label}; looks like {row.suggested}"
        )
        for row in report.suspects[report.suspects.suspicion > 0].head(2 * _MAX_ITEMS).itertuples()
    ]
    return {title: items for title, items in galleries.items() if items}


def create_error_gallery(report: ReportData, test: pd.DataFrame) -> list[GalleryItem]:
    """Return the misclassified images of `test` with the highest confidence."""
    images = report.usable_images
    errors = test[~report.task.mark_correct(test)].sort_values("confidence", ascending=False)
    return [
        _create_item(report, images[images.path == row.path], f"{row.label} called {row.predicted}")
        for row in errors.drop_duplicates("path").head(_MAX_ITEMS).itertuples()
    ]


def create_preprocessing_gallery(report: ReportData) -> list[GalleryItem]:
    """Return, for each non-empty chain, an image of up to three classes above its output."""
    ids = report.usable_images.sort_values("id").drop_duplicates("label").id.head(3).tolist()
    items = []
    for name, store in report.preprocessed.items():
        if not report.params["preprocess"][name]:
            continue
        output_ids = [view if (view := f"{id}{VIEW_SEPARATOR}1") in store else id for id in ids]
        contact_sheet = make_contact_sheet(
            [[report.decoded[id] for id in ids], [store[id] for id in output_ids]], _THUMBNAIL_SIZE
        )
        unsegmented_count = sum(store.get_metadata(id)["kept_whole"] for id in report.decoded.ids)
        title = (
            f"{name}: no leaf was found in {unsegmented_count} images, which are kept whole"
            if unsegmented_count
            else name
        )
        items.append(GalleryItem(encode_jpeg(contact_sheet), title, (), contact_sheet.shape[1]))
    return items
