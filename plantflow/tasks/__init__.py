"""What a model predicts: targets, decisions, scores and stratification."""
