# The study `wavelet-bayes`: denoised grayscale images, their statistics, and a Bayesian network.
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
  test: 0.3  # each fold is one 70:30 split
  seed: 0

preprocess:
  grey: [grey]
  denoised: [grey, {denoise: {levels: 3}}]

experiments:
  grey: {preprocess: grey, model: {features: [statistics], classifier: bayesian_network}}
  denoised: {preprocess: denoised, model: {features: [statistics], classifier: bayesian_network}}
