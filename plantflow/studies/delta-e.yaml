# The study `delta-e`: lesions found by colour difference, their histograms, and five classifiers.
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

audit:
  severity: true

split:
  folds: 5
  seed: 0

preprocess:
  equalised: [equalise]

# `lesions` fits the symptom colours in each fold. To set them explicitly, remove it and add
# {delta_e: {colours: ["#c8902a"]}} to the chain.
experiments:
  rgb_fine_knn: {preprocess: equalised, model: {lesions: {}, features: [rgb_histogram], classifier: fine_knn}}
  rgb_cubic_svm: {preprocess: equalised, model: {lesions: {}, features: [rgb_histogram], classifier: cubic_svm}}
  rgb_complex_tree: {preprocess: equalised, model: {lesions: {}, features: [rgb_histogram], classifier: complex_tree}}
  rgb_boosted_trees: {preprocess: equalised, model: {lesions: {}, features: [rgb_histogram], classifier: boosted_trees}}
  rgb_bagged_trees: {preprocess: equalised, model: {lesions: {}, features: [rgb_histogram], classifier: bagged_trees}}
  hsv_fine_knn: {preprocess: equalised, model: {lesions: {}, features: [hsv_histogram], classifier: fine_knn}}
  hsv_cubic_svm: {preprocess: equalised, model: {lesions: {}, features: [hsv_histogram], classifier: cubic_svm}}
  hsv_complex_tree: {preprocess: equalised, model: {lesions: {}, features: [hsv_histogram], classifier: complex_tree}}
  hsv_boosted_trees: {preprocess: equalised, model: {lesions: {}, features: [hsv_histogram], classifier: boosted_trees}}
  hsv_bagged_trees: {preprocess: equalised, model: {lesions: {}, features: [hsv_histogram], classifier: bagged_trees}}
  lbp_fine_knn: {preprocess: equalised, model: {lesions: {}, features: [channel_lbp], classifier: fine_knn}}
  lbp_cubic_svm: {preprocess: equalised, model: {lesions: {}, features: [channel_lbp], classifier: cubic_svm}}
  lbp_complex_tree: {preprocess: equalised, model: {lesions: {}, features: [channel_lbp], classifier: complex_tree}}
  lbp_boosted_trees: {preprocess: equalised, model: {lesions: {}, features: [channel_lbp], classifier: boosted_trees}}
  lbp_bagged_trees: {preprocess: equalised, model: {lesions: {}, features: [channel_lbp], classifier: bagged_trees}}
  all_fine_knn: {preprocess: equalised, model: {lesions: {}, features: &all [rgb_histogram, hsv_histogram, channel_lbp], classifier: fine_knn}}
  all_cubic_svm: {preprocess: equalised, model: {lesions: {}, features: *all, classifier: cubic_svm}}
  all_complex_tree: {preprocess: equalised, model: {lesions: {}, features: *all, classifier: complex_tree}}
  all_boosted_trees: {preprocess: equalised, model: {lesions: {}, features: *all, classifier: boosted_trees}}
  all_bagged_trees: {preprocess: equalised, model: {lesions: {}, features: *all, classifier: bagged_trees}}
  pca_fine_knn: {preprocess: equalised, model: {lesions: {}, features: *all, select: [pca], classifier: fine_knn}}
  pca_cubic_svm: {preprocess: equalised, model: {lesions: {}, features: *all, select: [pca], classifier: cubic_svm}}
  pca_complex_tree: {preprocess: equalised, model: {lesions: {}, features: *all, select: [pca], classifier: complex_tree}}
  pca_boosted_trees: {preprocess: equalised, model: {lesions: {}, features: *all, select: [pca], classifier: boosted_trees}}
  pca_bagged_trees: {preprocess: equalised, model: {lesions: {}, features: *all, select: [pca], classifier: bagged_trees}}
