# The study `default`: raw and enhanced images, each with and without SMOTE.
data:
  images: data/sample
  labels: data/none   # or a table of images and their classes
  groups: data/none   # or a corrected copy of reports/groups.csv
  holdout: data/none  # or a directory of external images to score
  size: 256

validate:
  min_photos: 2
  max_unreadable: 0.05
  max_imbalance: 10

split:
  folds: 10
  seed: 0

preprocess:
  raw: []
  enhanced: [{clahe: {clip: 2, grid: 10}}, {sharpen: {factor: 4}}]

experiments:
  baseline:
    preprocess: raw
    balance: none
    model: {features: [{convnext_22k: {int8: true}}], classifier: ridge}
  smote:
    preprocess: raw
    balance: smote
    model: {features: [{convnext_22k: {int8: true}}], classifier: ridge}
  enhanced:
    preprocess: enhanced
    balance: none
    model: {features: [{convnext_22k: {int8: true}}], classifier: ridge}
  enhanced_smote:
    preprocess: enhanced
    balance: smote
    model: {features: [{convnext_22k: {int8: true}}], classifier: ridge}
