"""Any scikit-learn classifier, named in params.yaml."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from plantflow.models.classifiers.base import FeatureData, SklearnClassifier
from plantflow.models.classifiers.fitted import FittedClassifier
from plantflow.runtime.errors import DivergenceError, format_unknown_name, get_first_line
from plantflow.runtime.registry import register


@register
class AnySklearnClassifier(SklearnClassifier):
    """Any scikit-learn classifier. All keys but `estimator` are passed to its constructor.

    An option that is itself an estimator is written as `{estimator: ..., option: value}`. Write
    `base_estimator` for the option that scikit-learn calls `estimator`. Each `random_state` that is
    not given comes from `split.seed`.
    """

    model_config = ConfigDict(extra="allow")

    name = "sklearn"
    estimator: str = Field(description="The class, such as `sklearn.svm.LinearSVC`.")

    @model_validator(mode="after")
    def _check_estimator(self) -> Self:
        from sklearn.base import is_classifier

        if not is_classifier(_instantiate_estimators(self.model_dump())):
            raise ValueError(f"{self.estimator} is not a classifier")
        return self

    def create_estimator(self, data: FeatureData) -> Any:
        estimator = _instantiate_estimators(self.model_dump())
        unset_names = [name for name, value in estimator.get_params().items() if value is None]
        seed_names = [name for name in unset_names if name.endswith("random_state")]
        return estimator.set_params(**dict.fromkeys(seed_names, data.seed))

    def fit(self, data: FeatureData) -> FittedClassifier:
        try:
            return super().fit(data)
        except ValueError as error:  # such as naive Bayes for counts, on standardized features
            raise DivergenceError(f"{self.estimator} failed: {get_first_line(error)}") from None


def _instantiate_estimators(value: Any) -> Any:
    """Replace each mapping with the key `estimator` by an estimator, however deeply nested."""
    if isinstance(value, list):
        items = [_instantiate_estimators(item) for item in value]
        is_named_estimator = (
            len(items) == 2 and isinstance(items[0], str) and hasattr(items[1], "fit")
        )
        return tuple(items) if is_named_estimator else items
    if not (isinstance(value, Mapping) and "estimator" in value):
        return value
    from sklearn.utils import all_estimators

    path, options = value["estimator"], {k: v for k, v in value.items() if k != "estimator"}
    if not (estimator_class := _find_estimator_class(path)):
        paths = [f"{c.__module__.partition('._')[0]}.{n}" for n, c in all_estimators("classifier")]
        raise ValueError(format_unknown_name("estimator", path, paths))
    if "base_estimator" in options:
        options["estimator"] = options.pop("base_estimator")
    valid_names = list(inspect.signature(estimator_class).parameters)
    for name in options.keys() - valid_names:
        raise ValueError(
            format_unknown_name(f"{estimator_class.__name__} option", name, valid_names)
        )
    try:
        estimator = estimator_class(**{k: _instantiate_estimators(v) for k, v in options.items()})
    except TypeError as error:  # a required option is missing
        raise ValueError(str(error)) from None
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()  # otherwise an invalid value would fail only in the first fold
    return estimator


def _find_estimator_class(path: object) -> type | None:
    """Only scikit-learn is searched, so params.yaml cannot import or call anything else."""
    from sklearn.base import BaseEstimator

    if not (isinstance(path, str) and path.startswith("sklearn.")):
        return None
    try:
        value = pkgutil.resolve_name(path)
    except AttributeError, ImportError, ValueError:
        return None
    return value if isinstance(value, type) and issubclass(value, BaseEstimator) else None
