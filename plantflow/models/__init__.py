"""Models, network training and feature classifiers."""
