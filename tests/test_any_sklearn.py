"""`classifier: {sklearn: ...}`."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.utils import all_estimators

from plantflow.models.classifiers.base import CLASSIFIERS
from plantflow.models.classifiers.fitted import SklearnEstimator, load_classifier
from plantflow.plugins.checks import check_classifier
from plantflow.runtime.errors import DivergenceError, UserError
from tests.factories import make_feature_data

LOGISTIC = {"estimator": "sklearn.linear_model.LogisticRegression", "C": 5}
WRAPPERS = "OneVsOneClassifier OneVsRestClassifier OutputCodeClassifier SelfTrainingClassifier"
OPTIONS = {
    **{name: {"base_estimator": LOGISTIC} for name in WRAPPERS.split()},
    "StackingClassifier": {"estimators": [["a", LOGISTIC]]},
    "VotingClassifier": {"estimators": [["a", LOGISTIC]], "voting": "soft"},
    "RadiusNeighborsClassifier": {"radius": 2.5},
    "NuSVC": {"nu": 0.2},
    "BernoulliNB": {"binarize": 1},
    "GradientBoostingClassifier": {"n_estimators": 10},
}
# These need counts, two classes or several targets, or ignore the features.
UNSUITABLE = {
    "CategoricalNB",
    "ComplementNB",
    "MultinomialNB",
    "DummyClassifier",
    "ClassifierChain",
}
UNSUITABLE |= {"FixedThresholdClassifier", "TunedThresholdClassifierCV", "MultiOutputClassifier"}


def parse_classifier(estimator, **options):
    return CLASSIFIERS.parse({"sklearn": {"estimator": estimator, **options}})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator_class",
    [each for name, each in all_estimators("classifier") if name not in UNSUITABLE],
)
def test_every_suitable_classifier_meets_the_contract(estimator_class):
    name = estimator_class.__name__
    check_classifier(
        parse_classifier(f"{estimator_class.__module__}.{name}", **OPTIONS.get(name, {}))
    )


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        ("sklearn.svm.LinearSVM", {}, "did you mean 'sklearn.svm.LinearSVC'"),
        ("os.system", {}, "unknown estimator 'os.system'"),
        ("sklearn.datasets.fetch_openml", {}, "unknown estimator"),
        ("sklearn.svm.SVR", {}, "not a classifier"),
        ("sklearn.svm.SVC", {"kernal": "rbf"}, "did you mean 'kernel'"),
        ("sklearn.svm.SVC", {"C": -1}, "'C' parameter of SVC"),
        ("sklearn.ensemble.VotingClassifier", {}, "estimators"),
    ],
)
def test_a_mistake_is_named_before_any_work(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        parse_classifier(estimator, **options)


def test_an_estimator_that_rejects_the_data_fails_only_its_experiment():
    data = make_feature_data(-np.ones((4, 2)), np.arange(4) % 2)
    with pytest.raises(DivergenceError, match="MultinomialNB failed: Negative values"):
        parse_classifier("sklearn.naive_bayes.MultinomialNB").fit(data)


def test_a_saved_estimator_cannot_bring_a_function_with_it():
    from sklearn.datasets import clear_data_home
    from sklearn.preprocessing import FunctionTransformer

    SklearnEstimator(FunctionTransformer(clear_data_home)).save(Path())
    with pytest.raises(UserError, match="clear_data_home"):
        load_classifier(Path())
