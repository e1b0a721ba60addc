"""Folds, experiments, metrics and their comparison."""
