"""Checks on the data."""
