"""Insert seeded, perturbed copies among real images, and measure how the audit groups them.

    python benchmarks/copies.py IMAGES [--labels FILE] [--label-column NAME] [--cleanvision]

The audit is not given the label table's groups, which are the ground truth. Without a table, every
image is a distinct leaf. --cleanvision also runs CleanVision, if installed, on the same files.
"""

import argparse
import io
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

from plantflow.audit.groups import assign_groups
from plantflow.audit.matches import find_matches
from plantflow.audit.signature import compute_signatures
from plantflow.images.collection import decode_listing
from plantflow.images.listing import list_images
from plantflow.images.settings import DataSettings
from plantflow.images.store import ArrayStore

KINDS = ("exact", "resized", "recompressed", "flipped", "rotated", "brightened", "cropped", "mixed")


def perturb_image(content: bytes, kind: str, rng: np.random.Generator) -> bytes:
    if kind == "exact":
        return content
    image = Image.open(io.BytesIO(content)).convert("RGB")
    kinds = rng.choice(KINDS[1:-1], 3, replace=False) if kind == "mixed" else [kind]
    if "cropped" in kinds:
        left, top, right, bottom = rng.uniform(0, 0.1, 4) * (2 * image.size)
        image = image.crop((left, top, image.width - right, image.height - bottom))
    if "flipped" in kinds:
        image = image.transpose(Image.Transpose(int(rng.integers(2))))
    if "rotated" in kinds:
        image = image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR, rng.random() < 0.5)
    if "brightened" in kinds:
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(1.1, 1.4))
    if "resized" in kinds:
        scale = rng.uniform(0.5, 1.5)
        image = image.resize((round(image.width * scale), round(image.height * scale)))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(rng.integers(30, 70)) if "recompressed" in kinds else 90)
    return file.getvalue()


def write_duplicates(data: DataSettings, directory: Path, count: int, seed: int) -> pd.DataFrame:
    """Write the images and copies. Return each file's `leaf`, and a copy's `of` and `kind`."""
    listing, rng = list_images(data), np.random.default_rng(seed)
    images = listing.table.query("status == 'ok'").reset_index()
    kinds = dict(zip(rng.permutation(len(images)), np.resize(KINDS, count), strict=False))
    rows = []
    for index, image in enumerate(images.itertuples()):
        (directory / image.label).mkdir(parents=True, exist_ok=True)
        content = listing.sources["images"].read_bytes(image.file)
        name = f"{image.label}/{index}.jpg"
        leaf = name if pd.isna(image.group) else image.group
        (directory / name).write_bytes(content)
        rows.append({"path": name, "leaf": leaf})
        if kind := kinds.get(index):
            copy_name = name.replace(".jpg", "-copy.jpg")
            (directory / copy_name).write_bytes(perturb_image(content, kind, rng))
            rows.append({"path": copy_name, "leaf": leaf, "of": name, "kind": kind})
    return pd.DataFrame(rows).set_index("path")


def print_group_scores(ground_truth: pd.DataFrame, groups: pd.Series) -> None:
    copies, originals = ground_truth.dropna(subset="of"), ground_truth[ground_truth.of.isna()]
    is_grouped = pd.Series(
        groups[copies.index].to_numpy() == groups[copies.of].to_numpy(), copies.index
    )
    is_merged = ground_truth.leaf.groupby(groups).transform("nunique") > 1
    print(f"Copies grouped with their source: {is_grouped.mean():.1%} of {len(is_grouped)}")
    rates = is_grouped.groupby(copies.kind).mean()
    print("  " + ", ".join(f"{kind} {rate:.0%}" for kind, rate in rates.items()))
    print(f"Images in a group with another leaf: {is_merged.mean():.2%} of {len(ground_truth)}")
    repeated = originals[originals.leaf.duplicated(keep=False)].join(groups)
    if len(repeated):
        is_joined = repeated.duplicated(["leaf", "group"], keep=False)
        print(f"Images joined to another of their leaf: {is_joined.sum()} of {len(repeated)}")


def group_with_cleanvision(directory: Path, paths: pd.Index) -> pd.Series:
    from cleanvision import Imagelab

    lab, start_time = Imagelab(str(directory), verbose=False), time.perf_counter()
    lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, verbose=False)
    print(f"CleanVision: {time.perf_counter() - start_time:.0f} s")
    groups = pd.Series(paths, paths, name="group")
    for kind in ("exact_duplicates", "near_duplicates"):
        for files in lab.info[kind]["sets"]:
            member_groups = groups[[Path(file).relative_to(directory).as_posix() for file in files]]
            groups[groups.isin(member_groups)] = member_groups.iloc[0]
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--labels")
    parser.add_argument("--label-column")
    parser.add_argument("--copies", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cleanvision", action="store_true")
    options = parser.parse_args()
    data = DataSettings(
        images=str(options.images), labels=options.labels, label_column=options.label_column
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "images")
        ground_truth = write_duplicates(data, directory, options.copies, options.seed)
        with chdir(temporary_directory):
            images = decode_listing(
                list_images(DataSettings(images=str(directory))), 256, Path("decoded")
            )
            start_time, store = time.perf_counter(), ArrayStore(Path("decoded"))
            matches = find_matches(
                images, store, compute_signatures(store, Path("signatures")), Path()
            )
            groups = assign_groups(images, matches).set_index("path").group
            print(f"Audit: {time.perf_counter() - start_time:.0f} s")
        print_group_scores(ground_truth, groups)
        if options.cleanvision:
            print_group_scores(ground_truth, group_with_cleanvision(directory, ground_truth.index))


if __name__ == "__main__":
    main()
