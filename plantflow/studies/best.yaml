# The study `best`: the most accurate known configuration for a CPU.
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

experiments:
  best:
    preprocess: raw
    balance: class_weights
    model: {features: [{convnext_22k: {size: 256, views: 4, int8: true}}], classifier: ridge}
