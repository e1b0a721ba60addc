"""The exported model, and prediction with it."""
