"""The quality gate, and dated copies of the runs that pass it."""
