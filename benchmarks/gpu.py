"""Run the GPU tests, then time a ten-fold study and its heavy stages beside plain PyTorch loops.

python benchmarks/gpu.py IMAGES WORK [--only EXPERIMENT ...] [--peer-folds N] [--no-tests]

IMAGES holds one directory per class. WORK gets the project and results.parquet. Every time is that
of a whole process, so imports, compilation, validation and scoring count on both sides. The plain
loops run their first folds only; each further fold is charged at the time of the last one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measure import ImageCollection, measure_command

from plantflow.features.backbone import BackboneConfig
from plantflow.runtime.devices import count_gpus, describe_hardware
from plantflow.runtime.text import format_yaml

BATCH_SIZE, FOLD_COUNT = 32, 10
NETWORKS = "resnet50", "convnext_22k"
STAGES = {"finetune": "train", "gan": "synthesize", "features": "features"}
TASKS = {**dict.fromkeys(NETWORKS, "finetune"), "gan": "gan", "frozen": "features"}


def create_experiments(options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    schedule = {"epochs": options.epochs, "patience": options.epochs, "batch_size": BATCH_SIZE}
    frozen = {"features": ["convnext_22k"], "classifier": "ridge"}
    gan = {"dcgan": {"steps": options.gan_steps, "batch_size": BATCH_SIZE}}
    experiments = {
        **{name: {"model": {"finetune": name, **schedule}} for name in NETWORKS},
        "frozen": {"model": frozen},
        "gan": {"balance": gan, "model": frozen},
    }
    return {
        name: {"preprocess": "raw", **experiments[name]} for name in TASKS if name in options.only
    }


def time_command(*command: str | Path) -> dict[str, float]:
    """Return the command's seconds, and the mean of nvidia-smi's utilization meanwhile."""
    if not count_gpus():
        return {"seconds": measure_command(*command)["seconds"]}
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen([*query, "--loop-ms=200"], stdout=log) as sampler:
            try:
                seconds = measure_command(*command)["seconds"]
            finally:
                sampler.terminate()
        log.seek(0)
        return {"seconds": seconds, "gpu_percent": np.array(log.read().split(), float).mean()}


def read_folds(image_directory: Path) -> list[dict[str, list[tuple[str, int]]]]:
    images, splits = (pd.read_parquet(f"work/split/{name}.parquet") for name in ("photos", "folds"))
    files = [str(image_directory / path) for path in images.path]
    samples = pd.Series(zip(files, pd.factorize(images.label, sort=True)[0].tolist(), strict=True))
    return [
        {name: rows.tolist() for name, rows in samples.groupby(splits[column])}
        for column in splits.columns.drop("path")
    ]


def compute_aca(labels: Any, predicted: Any) -> float:
    return 100 * pd.Series(np.equal(labels, predicted)).groupby(np.asarray(labels)).mean().mean()


def time_experiment(name: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield a row for plantflow's stage, and one for each plain loop."""
    task, folds = TASKS[name], read_folds(options.images)
    if task == "gan":
        settings = {"steps": options.gan_steps, "size": 128}
        image_count = FOLD_COUNT * options.gan_steps * BATCH_SIZE
    else:
        backbone = BackboneConfig(
            network=name if task == "finetune" else "convnext_22k"
        ).resolve_config(256)
        settings = {"network": backbone.network, "weights": str(backbone.get_weights_file())}
        settings |= {"size": backbone.size, "epochs": options.epochs}
        image_count = options.epochs * sum(len(fold["train"]) for fold in folds)
    if task == "features":
        folds, image_count = folds[:1], sum(map(len, folds[0].values()))
    common = {"experiment": name, "images": image_count}

    row = time_command("dvc", "repro", "--single-item", f"{STAGES[task]}@{name}")
    if task == "finetune":
        test = pd.read_parquet(f"work/train/{name}/predictions.parquet").query("part == 'test'")
        first = test[test.fold < options.peer_folds]
        row["aca"] = compute_aca(first.label, first.predicted)
        row["aca_all_folds"] = compute_aca(test.label, test.predicted)
    yield {**common, "loop": "plantflow", **row}

    peer_folds = folds[: options.peer_folds]
    for loop in ("plain", "mixed precision") if peer_folds else ():
        specification = {
            "settings": settings | {"batch_size": BATCH_SIZE},
            "class_count": 1 + max(label for _, label in folds[0]["train"]),
            "mixed_precision": loop != "plain",
            "folds": peer_folds,
        }
        Path("peer.json").write_text(json.dumps(specification))
        script = Path(__file__).with_name("peers") / "plain_torch.py"
        row = time_command(sys.executable, script, task, "peer.json", "peer-result.json")
        results = json.loads(Path("peer-result.json").read_bytes())
        row["seconds"] += (len(folds) - len(results)) * results[-1]["seconds"]
        if task == "finetune":
            labels = [label for fold in peer_folds for _, label in fold["test"]]
            row["aca"] = compute_aca(labels, np.concatenate([r["predicted"] for r in results]))
        yield {**common, "loop": loop, **row}


def time_study(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Run the study's stages in order, and yield the heavy ones' rows and then the total."""
    params = {
        "data": {"images": str(options.images)}
        | dict.fromkeys(("labels", "groups", "holdout"), "data/none"),
        "split": {"folds": FOLD_COUNT},
        "preprocess": {"raw": []},
        "experiments": create_experiments(options),
    }
    Path("params.yaml").write_text(format_yaml(params), "utf-8")
    measure_command("plantflow", "prepare")
    own_rows = [time_command("dvc", "repro", "split", "preprocess@raw")]
    # `frozen` goes before `gan`, which would otherwise compute their common features.
    for name in sorted(params["experiments"], key=lambda name: name == "gan"):
        earlier_stages = {"finetune": "synthesize", "gan": "features"}
        if earlier_stage := earlier_stages.get(TASKS[name]):
            own_rows.append(time_command("dvc", "repro", f"{earlier_stage}@{name}"))
        for row in time_experiment(name, options):
            own_rows += [row] if row["loop"] == "plantflow" else []
            yield row
    own_rows.append(time_command("dvc", "repro"))
    table = pd.DataFrame(own_rows).reindex(columns=["seconds", "gpu_percent"])
    gpu_percent = np.average(table.gpu_percent, weights=table.seconds)
    total = {"seconds": table.seconds.sum(), "gpu_percent": gpu_percent}
    yield {"experiment": "whole study", "loop": "plantflow", **total}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("images", "work"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--gan-steps", type=int, default=2000)
    parser.add_argument("--peer-folds", type=int, default=2)
    parser.add_argument("--tests", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.pop("PLANTFLOW_MEMO", None)  # a shared memo would make the run warm
    print(describe_hardware())
    if options.tests:
        tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu"]
        subprocess.run(tests, cwd=Path(__file__).parents[1], check=True)
    project = ImageCollection("images", options.images).create_project(
        "quick", options.work / "gpu"
    )
    rows = []
    # An empty compiler cache, as on a first run.
    with chdir(project), tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        for row in time_study(options):
            print(row, flush=True)
            rows.append(row)
    table = pd.DataFrame(rows)
    table["images_per_second"] = table.images / table.seconds
    table["time_ratio"] = table.seconds / table.groupby("experiment").seconds.transform("first")
    table.to_parquet(options.work / "results.parquet")
    print(table.round(1).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
