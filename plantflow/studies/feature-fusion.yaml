# The study `feature-fusion`: fused features, genetic selection and ten classifiers.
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
  folds: 5  # the paper also uses 10, 15 and 20
  seed: 0

preprocess:
  raw: []

experiments:
  linear_svm:
    preprocess: raw
    balance: flip
    model:
      features: &all [uniform_lbp, colour, {resnet50: {depths: 0}}]
      select: &best [mean_threshold, max_mean_fusion, genetic]
      classifier: linear_svm
  quadratic_svm: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: quadratic_svm}}
  cubic_svm: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: cubic_svm}}
  medium_gaussian_svm: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: medium_gaussian_svm}}
  coarse_gaussian_svm: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: coarse_gaussian_svm}}
  medium_knn: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: medium_knn}}
  cosine_knn: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: cosine_knn}}
  weighted_knn: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: weighted_knn}}
  bagged_trees: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: bagged_trees}}
  subspace_discriminant: {preprocess: raw, balance: flip, model: {features: *all, select: *best, classifier: subspace_discriminant}}
