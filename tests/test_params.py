import sys
from pathlib import Path

import pytest

from plantflow.orchestration.project_files import STUDIES
from plantflow.params import Params, load_params
from plantflow.runtime.errors import UserError
from tests.project import run_command

EXTRACTOR = "{convnext_22k: {int8: true}}"


def load_edited_default(old, new):
    text = STUDIES["default"].read_text()
    assert old in text
    Path("params.yaml").write_text(text.replace(old, new, 1))
    return load_params(Path("params.yaml"))


@pytest.mark.parametrize("study", STUDIES)
def test_study_is_valid_and_round_trips_through_json(study):
    params = load_params(STUDIES[study])
    assert Params.model_validate(params.model_dump(mode="json")) == params


def test_repository_params_equal_default_study():
    assert load_params(Path(__file__).parents[1] / "params.yaml") == load_params(STUDIES["default"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("folds:", "fods:", "split: unknown key 'fods'; did you mean 'folds'"),
        ("\nvalidate:", "\nvalidat:", "unknown key 'validat'; did you mean 'validate'"),
        ("balance: smote", "balance: smoot", "smote.balance: unknown balancer 'smoot'.*'smote'"),
        ("clahe:", "clache:", "enhanced.0: unknown preprocessing step 'clache'.*'clahe'"),
        ("clip:", "clips:", "enhanced.0: unknown key 'clips'; did you mean 'clip'"),
        ("classifier:", "clasifier:", "unknown key 'clasifier'; did you mean 'classifier'"),
        ("convnext_22k", "convnet_22k", "'convnet_22k'; did you mean 'convnext_22k'"),
        ("int8: true", "views: 3", "views: must be 1, 2, 4 or 8, not 3"),
        ("preprocess: raw", "preprocess: rwa", "baseline.preprocess: unknown chain 'rwa'.*'raw'"),
        ("folds: 10", "folds: 1", "split.folds: must be greater than or equal to 3, not 1"),
        ("folds: 10", "test: 0.25", "test must be a multiple of 1/folds"),
        (f"[{EXTRACTOR}]", "dinov2_small", r"write a list, such as \[dinov2_small\]"),
        ("  baseline:", "  a;b:", "rename 'a;b'"),
        ("  baseline:", "  SMOTE:", "differs from it only in case"),
        ("  baseline:", "  smote:", "duplicate key"),
        ("\nsplit:", "\ncompute: {device: gpu}\nsplit:", "compute.device: unknown value 'gpu'"),
    ],
)
def test_invalid_params_raise_single_line_error(old, new, message):
    with pytest.raises(UserError, match=message) as exc_info:
        load_edited_default(old, new)
    assert "\n" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        ("inception_v3", "Raise data.size to 299"),
        ("{timm: {network: resnet81}}", "unknown network 'resnet81'; did you mean 'resnet"),
        ("{resnet18: {weights: lost.pt}}", "lost.pt is not a file in the project's weights"),
    ],
)
def test_resolve_config_rejects_invalid_network(extractor, message):
    with pytest.raises(UserError, match=message):
        load_edited_default(EXTRACTOR, extractor).resolve_config()


def test_params_reference_is_up_to_date():
    docs_directory = Path(__file__).parents[1] / "docs"
    assert run_command(sys.executable, docs_directory / "write_params.py") == (
        docs_directory / "params.md"
    ).read_text("utf-8")
