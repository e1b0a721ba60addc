# The study `quick`: one experiment, on small images.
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
  quick:
    preprocess: raw
    balance: class_weights
    model: {features: [{convnext_22k: {size: 160, int8: true}}], classifier: ridge}
