import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from plantflow.features.base import EXTRACTORS, extract_features
from plantflow.features.selection.base import FeatureTransformer
from plantflow.images.arrays import ImageSequence
from plantflow.images.contact_sheets import encode_jpeg
from plantflow.images.decode import decode_image
from plantflow.images.sample import write_sample
from plantflow.inference.config import ModelConfig
from plantflow.inference.inputs import InputImage
from plantflow.inference.ood import OodDetector
from plantflow.inference.predictor import Predictor
from plantflow.models.classifiers.logistic import Logistic
from plantflow.models.pipeline import FeaturePipeline, FrozenFeaturizer
from plantflow.runtime.errors import UserError
from tests.factories import make_feature_data
from tests.project import run_command


@pytest.fixture
def model(finished_project):
    return shutil.copytree(finished_project / "model", "moved")


@pytest.mark.parametrize("output_file", ["out.csv", "out.parquet"])
def test_relocated_model_matches_holdout_predictions(finished_project, model, output_file):
    shutil.copytree(finished_project / "outside", "new")
    Path("new/corrupt.jpg").write_text("not an image")
    run_command("plantflow", "predict", "new", "--model", model, "--out", output_file)
    table = (
        pd.read_csv(output_file) if output_file.endswith("csv") else pd.read_parquet(output_file)
    )
    table = table.set_index(table.path.map(lambda path: Path(path).relative_to("new").as_posix()))
    assert table.status["corrupt.jpg"] == "unreadable"
    expected = finished_project.read_table("holdout").set_index("path")
    assert sorted(table.index) == sorted([*expected.index, "corrupt.jpg"])
    predictor, files = Predictor(model), [Path("new", path) for path in expected.index]
    images = ImageSequence.from_arrays(
        [decode_image(file.read_bytes(), 64).image for file in files]
    )
    embeddings = predictor.model.embed_images(predictor.preprocess_images(images))
    detector = np.load(Path(model, "familiar.npz"))
    distances = cdist(
        (embeddings - detector["mean"]) / detector["scale"], detector["half"], "sqeuclidean"
    )
    is_known = distances.min(axis=1) <= detector["limit"]
    assert is_known.sum() >= 5
    actual = table.loc[expected.index]
    assert actual.status.tolist() == np.where(is_known, "ok", "unknown").tolist()
    assert actual.status.tolist() == expected.status.tolist()
    assert actual.predicted.fillna("").tolist() == expected.predicted.where(is_known, "").tolist()
    np.testing.assert_allclose(actual.confidence, expected.confidence.where(is_known), atol=1e-6)


def test_csv_output_escapes_formula_file_names(finished_project, model):
    shutil.copy(finished_project / "outside/rust/rust-000.jpg", "=1+1.jpg")
    assert "\n'=1+1.jpg," in run_command("plantflow", "predict", "=1+1.jpg", "--model", model)


def test_prediction_imports_no_training_library(finished_project, model):
    script = (
        "import sys; from plantflow.inference.predictor import Predictor;"
        "Predictor('moved').predict(sys.argv[1]); print(*sys.modules)"
    )
    imported_modules = run_command(
        sys.executable, "-c", script, finished_project / "outside"
    ).split()
    assert "onnxruntime" in imported_modules
    assert not {"torch", "dvc", "prefect", "sklearn"} & set(imported_modules)


def test_invalid_arguments_and_models_give_error_messages(finished_project, model):
    def get_error_output(*arguments):
        return run_command("plantflow", "predict", *arguments, expect_success=False)

    image_directory = finished_project / "outside"
    assert "holds no model.json" in get_error_output(image_directory)
    assert "no image at missing.jpg" in get_error_output("missing.jpg", "--model", model)
    assert ".csv or .parquet" in get_error_output(
        image_directory, "--model", model, "--out", "leaf.jpg"
    )
    Path(model, "layers.npz").write_text("truncated")
    assert "layers.npz is corrupt" in get_error_output(image_directory, "--model", model)
    Path(model, "model.json").write_text(json.dumps({"format": 99}))
    assert "newer plantflow" in get_error_output(image_directory, "--model", model)


def test_out_of_distribution_image_is_unknown(model):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (9, 9, 3), np.uint8)).save(
        "noise.png"
    )
    (diagnosis,) = Predictor(model).predict("noise.png")
    assert (diagnosis.status, diagnosis.predicted, diagnosis.confidence) == ("unknown", None, None)


def test_heat_maps_option_writes_heat_map_files(finished_project, model):
    image_file = finished_project / "photos/rust/rust-000.jpg"
    run_command("plantflow", "predict", image_file, "--model", model, "--heat-maps", "heat")
    expected = encode_jpeg(Predictor(model).heat_map(image_file))
    assert Path("heat/1-rust-000-heat.jpg").read_bytes() == expected


@pytest.mark.parametrize("center", [(24, 72), (72, 24)])
def test_heat_map_peaks_on_discriminative_region(center):
    def draw_image(spot_center):
        image = np.full((96, 96, 3), (40, 120, 40), np.uint8)
        if spot_center:
            cv2.circle(image, spot_center[::-1], 6, (160, 90, 40), cv2.FILLED)
        return image

    extractors = [EXTRACTORS.parse("rgb_histogram")]
    features = extract_features(
        extractors, ImageSequence.from_arrays([draw_image(None), draw_image((48, 48))])
    )
    transformer, targets = FeatureTransformer.fit_standardizer(features), np.arange(2)
    classifier = Logistic().fit(make_feature_data(transformer.transform(features), targets))
    FeaturePipeline(FrozenFeaturizer(extractors), transformer, classifier).save(Path())
    OodDetector.fit(features, targets, targets).save(Path())
    settings = {"size": 96, "preprocess": [], "temperature": 1, "about": {}}
    ModelConfig(classes=("healthy", "spot"), features=extractors, **settings).save(Path())

    image = draw_image(center)
    heat = Predictor(".").heat_map(image).sum(axis=2) - image.sum(axis=2) / 2
    rows, columns = np.indices(heat.shape)
    distances = np.hypot(rows - center[0], columns - center[1])
    assert distances.flat[heat.argmax()] < 12
    assert heat[distances > 40].max() < 0.1 * heat.max()


def test_loading_does_not_unpickle(model):
    class PicklePayload:
        def __reduce__(self):
            return Path("unpickled").touch, ()

    np.savez(Path(model, "reduction.npz"), columns=np.array([PicklePayload()]), mean=0, scale=1)
    Path(model, ".checksums.json").unlink()
    with pytest.raises(UserError, match="corrupt"):
        Predictor(model)
    assert not Path("unpickled").exists()


def test_image_that_exceeds_memory_does_not_lose_the_batch(finished_project, model):
    def raise_memory_error(size):
        raise MemoryError

    images = (
        InputImage("huge.png", raise_memory_error),
        finished_project / "photos/rust/rust-000.jpg",
    )
    assert [each.status for each in Predictor(model).predict(images)] == ["too_large", "ok"]


def test_headline_has_the_exported_models_coverage_and_holdout_score(finished_project):
    headline, holdout = finished_project.headline, finished_project.read_table("holdout")
    holdout = holdout[holdout.label != "mosaic"]  # which is not trained
    recalls = (holdout.predicted == holdout.label).groupby(holdout.label).mean()
    assert headline["holdout_aca"] == pytest.approx(recalls.mean())
    assert headline["holdout_coverage"] == (holdout.status == "ok").mean()
    write_sample(Path("new"), {"healthy": 108, "rust": 54, "blight": 36}, seed=7)
    statuses = [each.status for each in Predictor(finished_project / "model").predict("new")]
    assert headline["coverage"] == pytest.approx(statuses.count("ok") / len(statuses), abs=0.03)
    texts = [
        (finished_project / name).read_text("utf-8")
        for name in ("model/README.md", "reports/index.html")
    ]
    for text in (*texts, finished_project.run_command("plantflow", "scores")):
        assert f"Coverage is {headline['coverage']:.1%}" in text
        assert f"the exported model scores {headline['holdout_aca']:.1%}" in text
