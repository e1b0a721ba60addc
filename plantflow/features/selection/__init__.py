"""Feature selection and dimensionality reduction, fitted on each fold's training images."""
