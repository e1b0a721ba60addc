"""Each study at a reduced size, from the images to a relocated exported model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from ruamel.yaml import YAML

from plantflow.images.arrays import ImageSequence
from plantflow.images.decode import decode_image
from plantflow.images.sample import write_sample
from plantflow.inference.predictor import Predictor
from plantflow.inference.verification import ReferenceOutputs
from plantflow.orchestration.project_files import STUDIES
from plantflow.stages import integrity, layout
from tests.factories import TINY_GAN, make_tiny_network
from tests.in_process import run_stage, run_through_evaluate

# For each large study, a subset of experiments that covers each way in which they differ.
EXPERIMENT_SUBSETS = {
    "default": ["enhanced_smote"],
    "imbalance": ["resnet50", "smote_60_40", "m2m", "ahe_gan"],
    "imbalance-cpu": ["baseline"],
    "feature-fusion": ["cubic_svm", "subspace_discriminant"],
    "delta-e": ["hsv_fine_knn", "pca_boosted_trees"],
    "background-removal": ["edges", "replaced"],
}


def make_reduced_params(study):
    params = json.loads(json.dumps(YAML(typ="safe").load(STUDIES[study])))
    params["data"] |= {"images": "photos", "size": 64}
    params["split"] = {"folds": 4, "run": 2}
    names = EXPERIMENT_SUBSETS.get(study, params["experiments"])
    params["experiments"] = {name: params["experiments"][name] for name in names}
    for experiment in params["experiments"].values():
        model = experiment["model"]
        if "finetune" in model:
            model |= make_tiny_network()
        elif "convnext" in str(model["features"]):
            model["features"] = [{"convnext_22k": {"size": 32, "views": 2, "int8": True}}]
        elif any(name in str(model["features"]) for name in ("dinov2", "resnet", "mobilenet")):
            model["features"][-1] = {"mobilenet_v3": {"size": 64}}
        if "genetic" in model.get("select", ()):
            model["select"][-1] = {"genetic": {"generations": 3}}
        if "dcgan" in experiment.get("balance", ()):
            experiment["balance"] = {"dcgan": TINY_GAN}
    return params


@pytest.fixture(autouse=True)
def shared_memo(monkeypatch, shared_directory):
    monkeypatch.setenv("PLANTFLOW_MEMO", str(shared_directory / "memo"))


def test_zip_with_given_splits_and_merged_classes_produces_report():
    write_sample(Path("all/train"), {"healthy": 12, "rust": 4, "blight": 4, "mosaic": 1})
    write_sample(Path("all/test"), {"healthy": 3, "rust": 2}, seed=1)
    for file in Path("all").rglob(
        "*.jpg"
    ):  # without its mark, an image is not known to be generated
        Image.open(file).copy().save(file, comment="", quality=95)
    classes = {"healthy": "0", "mosaic": None, "*": "NA"}
    data = {"images": shutil.make_archive("photos", "zip", base_dir="all"), "classes": classes}
    plain = {"preprocess": "raw", "model": {"features": ["colour"]}}
    experiments = {"plain": plain, "flip": plain | {"balance": "flip"}}
    run_through_evaluate(
        {
            "data": data,
            "split": {"given": True},
            "preprocess": {"raw": []},
            "experiments": experiments,
        }
    )
    for stage in ("refit", "export", "explain", "report"):
        run_stage(stage)
    test = pd.read_parquet(layout.PREDICTIONS).query("part == 'test' and experiment == 'flip'")
    assert sorted(test.label) == ["0", "0", "0", "NA", "NA"]
    assert test.path.str.startswith("all/test/").all()
    assert not pd.read_parquet(layout.IMAGES)[["generated", "group_inferred"]].any(axis=None)
    assert "own train and test directories" in layout.PAGE.read_text("utf-8")


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.slow
def test_relocated_model_matches_refitted_model(study):
    write_sample(Path("photos"), {"healthy": 16, "rust": 8, "blight": 8})
    run_through_evaluate(make_reduced_params(study))
    assert set(pd.read_parquet(layout.SUMMARY).status) == {"ok"}
    assert not pd.read_parquet(layout.PREDICTIONS).path.str.contains("#").any()

    paths_by_id = pd.read_parquet(layout.IMAGES).set_index("id").path
    selection = json.loads(layout.SELECTION.read_text())
    resolved = json.loads(layout.get_settings_file("evaluate").read_text())["experiments"]
    for name, experiment in resolved.items():
        layout.SELECTION.write_text(
            json.dumps(selection | {"name": name, "experiment": experiment})
        )
        integrity.record_checksums(Path(), "evaluate")
        for stage in ("refit", "export", "explain"):
            run_stage(stage)
        predictor = Predictor(shutil.move("model", f"moved-{name}"))
        reference = ReferenceOutputs.load(Path("work/refit/reference.npz"))
        for id, expected in zip(reference.ids, reference.probabilities, strict=True):
            image = decode_image(Path("photos", paths_by_id[id]).read_bytes(), 64).image
            actual = predictor.model.predict_proba(
                predictor.preprocess_images(ImageSequence.from_arrays([image]))
            )[0]
            np.testing.assert_allclose(actual, expected, atol=1e-3)
    run_stage("report")
    assert "Where it looks" in layout.PAGE.read_text("utf-8")
