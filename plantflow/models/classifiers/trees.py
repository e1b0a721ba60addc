"""Decision trees, alone and in ensembles."""

from typing import Any

from pydantic import Field

from plantflow.models.classifiers.array_models import TreeEnsemble
from plantflow.models.classifiers.base import FeatureData, SklearnClassifier
from plantflow.runtime.registry import register


@register
class Tree(SklearnClassifier):
    """A decision tree with the Gini criterion."""

    name = "tree"
    array_class = TreeEnsemble
    presets = {"complex_tree": {}}
    splits: int = Field(100, ge=1, description="The maximum number of splits.")

    def create_estimator(self, data: FeatureData) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier(max_leaf_nodes=self.splits + 1, random_state=data.seed)


@register
class BaggedTrees(SklearnClassifier):
    """A random forest: deep trees on bootstrap samples, with a random feature subset per split."""

    name = "bagged_trees"
    array_class = TreeEnsemble
    learners: int = Field(200, ge=1, description="The number of trees.")

    def create_estimator(self, data: FeatureData) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(self.learners, random_state=data.seed)


@register
class BoostedTrees(SklearnClassifier):
    """AdaBoost on shallow trees, with a random feature subset per split."""

    name = "boosted_trees"
    array_class = TreeEnsemble
    learners: int = Field(200, ge=1, description="The number of trees.")
    splits: int = Field(20, ge=1, description="The maximum number of splits per tree.")
    learning_rate: float = Field(0.1, gt=0, description="Shrinks each tree's weight.")

    def create_estimator(self, data: FeatureData) -> Any:
        from sklearn.ensemble import AdaBoostClassifier
        from sklearn.tree import DecisionTreeClassifier

        tree = DecisionTreeClassifier(max_leaf_nodes=self.splits + 1, max_features="sqrt")
        return AdaBoostClassifier(
            tree,
            n_estimators=self.learners,
            learning_rate=self.learning_rate,
            random_state=data.seed,
        )
