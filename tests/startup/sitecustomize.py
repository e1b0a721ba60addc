"""Loaded by each Python of `make test`. DVC and Prefect then start sooner."""

import gc

gc.set_threshold(100_000)
