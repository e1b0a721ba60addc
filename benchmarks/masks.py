"""Score the leaf masks and the severity against published masks.

    python benchmarks/masks.py DIRECTORY [--half tuning|unseen] [--clutter IMAGES]

DIRECTORY holds images/ and masks/ (black background, green leaf, red lesion). Sorted by name, the
even-indexed leaves were used to tune the settings and the others were not. --clutter also pastes
each leaf onto one of IMAGES.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from plantflow.images.arrays import resize_image
from plantflow.images.decode import decode_image
from plantflow.images.scan import DirectorySource
from plantflow.preprocessing.base import LeafNotFoundError
from plantflow.preprocessing.lesions import measure_severity
from plantflow.preprocessing.masks import compute_edge_mask, compute_leaf_mask


def compute_iou(
    compute_mask: Callable[[np.ndarray], np.ndarray], image: np.ndarray, true_mask: np.ndarray
) -> float:
    try:
        mask = compute_mask(image) > 0
    except LeafNotFoundError:
        mask = np.ones_like(true_mask)
    return (mask & true_mask).sum() / (mask | true_mask).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--half", choices=["tuning", "unseen"], default="unseen")
    parser.add_argument("--clutter", type=Path)
    options = parser.parse_args()
    files = sorted((options.directory / "images").iterdir())[options.half == "unseen" :: 2]
    scenes: dict[str, list] = {"as taken": [], **({"in clutter": []} if options.clutter else {})}
    severities, rng = [], np.random.default_rng(len(options.half))
    for file in files:
        image = decode_image(file.read_bytes(), 256).image
        annotation = Image.open(options.directory / "masks" / f"{file.stem}.png").convert("RGB")
        annotation_pixels = np.asarray(
            annotation.resize(image.shape[1::-1], Image.Resampling.NEAREST)
        )
        true_mask = annotation_pixels.max(axis=2) > 80
        true_severity = (annotation_pixels[..., 0] > 127).sum() / true_mask.sum()
        severities.append((measure_severity(image) or 0, true_severity))
        scenes["as taken"].append((image, true_mask))
        if options.clutter:
            background_file = options.clutter / rng.choice(
                DirectorySource(options.clutter).image_paths
            )
            background = resize_image(
                decode_image(background_file.read_bytes(), 256).image, *image.shape[1::-1]
            )
            scenes["in clutter"].append(
                (np.where(true_mask[..., None], image, background), true_mask)
            )
    for title, pairs in scenes.items():
        color_iou, edge_iou = (
            np.mean([compute_iou(compute_mask, *pair) for pair in pairs])
            for compute_mask in (compute_leaf_mask, compute_edge_mask)
        )
        print(f"Leaf IoU {title}: colour {color_iou:.3f}, edges {edge_iou:.3f}")
    predicted, expected = 100 * np.array(severities).T
    print(
        f"Severity on {len(files)} leaves: "
        f"mean absolute error {np.abs(predicted - expected).mean():.2f} points, "
        f"correlation {np.corrcoef(predicted, expected)[0, 1]:.3f}"
    )


if __name__ == "__main__":
    main()
