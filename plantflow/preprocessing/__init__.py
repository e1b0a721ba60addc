"""Stateless functions of one image, which are not fitted to the dataset."""
