# The study `imbalance-cpu`: the balancers of `imbalance`, small enough for a laptop.
data:
  images: data/sample
  labels: data/none   # or a table of images and their classes
  groups: data/none   # or a corrected copy of reports/groups.csv
  holdout: data/none  # or a directory of external images to score
  size: 128

validate:
  min_photos: 2
  max_unreadable: 0.05
  max_imbalance: 10

split:
  folds: 5  # so that the splits are 60/20/20
  run: 2
  seed: 0

preprocess:
  raw: []

experiments:
  baseline:
    preprocess: raw
    balance: none
    model: &network {finetune: resnet18, size: 96, epochs: 5}
  smote: {preprocess: raw, balance: smote, model: *network}
  m2m: {preprocess: raw, balance: m2m, model: *network}
  gan: {preprocess: raw, balance: {dcgan: {size: 64, width: 24, steps: 2500}}, model: *network}
