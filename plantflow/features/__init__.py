"""Feature extraction and selection."""
