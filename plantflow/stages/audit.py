"""Group duplicates and repeated shots, and look for whatever else would bias the scores."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from plantflow.audit.findings import summarize_findings
from plantflow.audit.flaws import AuditSettings, classify_flaws
from plantflow.audit.groups import assign_groups
from plantflow.audit.matches import NO_MATCHES, find_matches
from plantflow.audit.neighbors import find_neighbor_pairs
from plantflow.audit.shortcut import probe_shortcut
from plantflow.audit.signature import compute_signatures
from plantflow.images.manifest import select_cross_validated
from plantflow.images.store import PINNED_MANIFEST, ArrayStore
from plantflow.preprocessing.lesions import measure_severity
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import write_atomically, write_json
from plantflow.runtime.parallel import map_in_threads
from plantflow.runtime.progress import log_message, track_progress
from plantflow.runtime.text import format_csv
from plantflow.stages import layout
from plantflow.stages.tables import write_table

_QUALITY_COLUMNS = ["sharpness", "darkest", "brightest"]


def run_audit(project: ProjectContext, settings: AuditSettings) -> None:
    images = ArrayStore(project / layout.INGEST)
    manifest = pd.read_parquet(images.directory / PINNED_MANIFEST)
    ids = manifest.id[manifest.status == "ok"]
    with (
        tempfile.TemporaryDirectory(
            dir=project / layout.LOCAL_STATE, ignore_cleanup_errors=True
        ) as name,
        compute_signatures(images, Path(name, "signatures")) as signatures,
    ):
        metadata = map(signatures.get_metadata, ids)
        statistics = pd.DataFrame(metadata, ids.index, [*_QUALITY_COLUMNS, "border_colors"])
        matches = (
            find_matches(manifest, images, signatures, Path(name))
            if settings.likeness
            else NO_MATCHES
        )

    should_infer = settings.likeness and settings.infer_groups
    find_neighbors = partial(find_neighbor_pairs, images=images) if should_infer else None
    manifest = assign_groups(manifest, matches, find_neighbors).join(statistics[_QUALITY_COLUMNS])
    manifest["flaw"] = classify_flaws(statistics, settings)
    if settings.severity:
        severities = map_in_threads(lambda id: measure_severity(images[id]), ids)
        manifest["severity"] = pd.Series(
            track_progress(severities, "Severity", len(ids)), ids.index, float
        )
    used = select_cross_validated(manifest)
    findings = summarize_findings(manifest, matches, probe_shortcut(used, statistics.border_colors))
    write_table(
        manifest.drop(columns=["taken", "settled", "pattern_group"], errors="ignore"),
        project / layout.IMAGES,
    )
    write_table(matches, project / layout.MATCHES)
    write_json(project / layout.AUDIT, findings)
    groups = used.assign(
        group=used.group.where(used.group_known | used.group_inferred, "")
    ).sort_values(["group", "path"])
    with write_atomically(project / layout.GROUPS) as temporary_path:
        header = ["path", "label", "group"]
        temporary_path.write_text(format_csv(header, groups[header].to_numpy()), "utf-8-sig")

    flaws = "".join(f", {count} {flaw}" for flaw, count in findings["flaws"].items())
    log_message(
        f"{findings['copies']} duplicates, {findings['shot_again']} repeated shots of a leaf{flaws}"
    )
    if inferred_count := findings["inferred_group_images"]:
        log_message(f"Groups were inferred for {inferred_count} images that have no group id.")
    for warning in findings["warnings"]:
        log_message(warning)
