"""Reading the estimator.skops of model format 1 without scikit-learn.

scikit-learn cannot load what another version saved, so the stored attributes are converted instead.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from zipfile import ZipFile

import numpy as np

from plantflow.models.classifiers.array_models import (
    ArrayClassifier,
    KernelMachine,
    NeighborVote,
    TreeEnsemble,
)

_CONVERTERS: dict[str, type[ArrayClassifier]] = {
    "SVC": KernelMachine,
    "KNeighborsClassifier": NeighborVote,
    "DecisionTreeClassifier": TreeEnsemble,
    "RandomForestClassifier": TreeEnsemble,
    "AdaBoostClassifier": TreeEnsemble,
}


def convert_skops_file(file: Path) -> ArrayClassifier | None:
    """Return None if the estimator is not one that a built-in classifier fits."""
    with ZipFile(file) as archive:
        schema = json.loads(archive.read("schema.json"))
        converter = _CONVERTERS.get(schema["__class__"])
        return converter.from_estimator(_decode_node(schema, archive)) if converter else None


def _decode_node(node: dict[str, Any], archive: ZipFile) -> Any:
    match node["__loader__"]:
        case "JsonNode":
            return json.loads(node["content"])
        case "NdArrayNode" if node["type"] == "numpy":
            with archive.open(node["file"]) as stream:
                array = np.load(stream, allow_pickle=False)
            return array if array.ndim else array.item()
        case "ListNode":
            return [_decode_node(item, archive) for item in node["content"]]
        case "DictNode":
            return {key: _decode_node(value, archive) for key, value in node["content"].items()}
        case "ObjectNode":
            state = _decode_node(node["content"], archive)
            return SimpleNamespace(**state, n_support_=state.get("_n_support"))
        case "TreeNode":
            state = _decode_node(node["content"], archive)
            return SimpleNamespace(
                children_left=state["nodes"]["left_child"],
                children_right=state["nodes"]["right_child"],
                feature=state["nodes"]["feature"],
                threshold=state["nodes"]["threshold"],
                value=state["values"],
            )
    return None  # an attribute that prediction does not use
