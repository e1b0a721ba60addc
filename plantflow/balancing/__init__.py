"""Methods that compensate for class imbalance, one per module."""
