"""Merging images into groups, each of which is assigned to a single fold."""

from collections.abc import Callable, Iterable

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from plantflow.images.manifest import AUTOMATIC_GROUP_PREFIX

# A larger connected component of matches indicates a common background, not one leaf.
_MAX_IMAGES_PER_LEAF = 12
_MAX_IMAGES_PER_INFERRED_GROUP = 8
# An inferred group holds at most a fifth of a class, so that each fold trains on most of it.
_MIN_GROUPS_PER_CLASS = 5

type PairFinder = Callable[[pd.DataFrame], Iterable[tuple[str, str]]]


def assign_groups(
    manifest: pd.DataFrame, matches: pd.DataFrame, find_neighbors: PairFinder | None = None
) -> pd.DataFrame:
    """Set `group`, `group_known`, `group_inferred` and `picture`, an id common to duplicates.

    Duplicates are always merged, and a same-leaf match is unless both images are `settled`. Images
    that are not `settled` are also merged with the neighbors that `find_neighbors` returns. A
    holdout image that matches a training image gets the status `in_training`, and affects no group.
    """
    usable = manifest[manifest.status == "ok"]
    is_main_source, main = usable.source == "images", usable[usable.source == "images"]
    _, duplicate_ids, leaf_ids = _merge_matches(usable, matches)
    reasons = pd.Series(None, usable.index, "str")
    for relation, keys in {
        "shares its data.group_pattern group with": usable.get("pattern_group"),
        "shows the same leaf as": leaf_ids,
        "is a duplicate of": duplicate_ids,
    }.items():
        if keys is not None:
            is_leaked = ~is_main_source & keys.isin(keys[is_main_source].dropna())
            reasons[is_leaked] = f"the image {relation} a training image"
    holdout = usable[~is_main_source & reasons.isna()]
    groups = pd.concat(
        [_group_source(main, matches, find_neighbors), _group_source(holdout, matches, None)]
    )
    manifest = manifest.assign(
        group=groups.name.reindex(manifest.index).fillna(manifest.group),
        picture=duplicate_ids,
        group_known=groups.is_known.reindex(manifest.index, fill_value=False),
        group_inferred=groups.is_inferred.reindex(manifest.index, fill_value=False),
    )
    for index, reason in reasons.dropna().items():
        manifest.loc[index, ["status", "reason"]] = "in_training", reason
    return manifest


def _merge_matches(
    rows: pd.DataFrame, matches: pd.DataFrame
) -> tuple[DisjointSet, pd.Series, pd.Series]:
    """Return the components, and each row's component id after merging copies and then leaves."""
    components = DisjointSet(rows.id)
    matches = matches[matches["first"].isin(rows.id) & matches["second"].isin(rows.id)]
    for pair in matches[matches.kind == "copy"].itertuples():
        components.merge(pair.first, pair.second)
    duplicate_ids = _find_component_ids(rows, components)

    settled_ids = set(rows.id[rows.settled & (rows.source == "images")])
    image_counts = dict.fromkeys((components[id] for id in duplicate_ids), 1)
    for pair in matches[matches.kind == "leaf"].itertuples():
        if not {pair.first, pair.second} <= settled_ids:
            _merge_within_limit(
                components, image_counts, (pair.first, pair.second), _MAX_IMAGES_PER_LEAF
            )
    return components, duplicate_ids, _find_component_ids(rows, components)


def _group_source(
    rows: pd.DataFrame, matches: pd.DataFrame, find_neighbors: PairFinder | None
) -> pd.DataFrame:
    """Return each row's group `name`, and whether that group `is_known` or `is_inferred`."""
    components, duplicate_ids, _ = _merge_matches(rows, matches)
    user_grouped = rows[rows.group.notna()]
    first_ids = user_grouped.groupby("group").id.transform("first")
    for id, first_id in zip(user_grouped.id, first_ids, strict=True):
        components.merge(id, first_id)
    known_ids = _find_component_ids(rows, components)
    known_sizes = known_ids.groupby(known_ids).transform("size")
    if find_neighbors:
        # Generated images are drawn independently of one another.
        is_open = ~(rows.settled | rows.generated).groupby(known_ids).transform("any")
        candidates = rows[is_open & (rows.id == duplicate_ids)]
        _merge_neighbors(rows.assign(picture=duplicate_ids), components, find_neighbors(candidates))
    component_ids = _find_component_ids(rows, components)
    # Group names determine the folds, so they must not depend on file names or order.
    names = rows.group.groupby(component_ids).transform("min")
    return pd.DataFrame(
        {
            "name": names.fillna(AUTOMATIC_GROUP_PREFIX + component_ids.str[:12]),
            "is_known": names.notna() | (known_sizes > 1),
            "is_inferred": component_ids.groupby(component_ids).transform("size") > known_sizes,
        }
    )


def _merge_neighbors(
    rows: pd.DataFrame, components: DisjointSet, pairs: Iterable[tuple[str, str]]
) -> None:
    """Merge `pairs` in order, within the limits on an inferred group's size."""
    roots = rows.id.map(components.__getitem__)
    image_counts = rows.picture.groupby(roots).nunique().to_dict()
    class_sizes = rows.groupby("label").picture.transform("nunique").groupby(rows.id).min()
    limits = (
        (class_sizes // _MIN_GROUPS_PER_CLASS).clip(0, _MAX_IMAGES_PER_INFERRED_GROUP).to_dict()
    )
    for pair in pairs:
        _merge_within_limit(components, image_counts, pair, min(limits[id] for id in pair))


def _merge_within_limit(
    components: DisjointSet, image_counts: dict[str, int], ids: tuple[str, str], limit: int
) -> None:
    """Merge two images' components unless `image_counts`, by root, would then exceed `limit`."""
    merged_count = sum(image_counts[components[id]] for id in ids)
    if merged_count <= limit and components.merge(*ids):
        image_counts[components[ids[0]]] = merged_count


def _find_component_ids(manifest: pd.DataFrame, components: DisjointSet) -> pd.Series:
    sorted_ids = manifest.id.sort_values()
    roots = sorted_ids.map(components.__getitem__)
    return sorted_ids.groupby(roots).transform("first")[manifest.index]
