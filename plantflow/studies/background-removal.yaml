# The study `background-removal`: training with and without the background.
# Set data.images to lab images and data.holdout to field images, or use field images alone.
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
  folds: 5
  seed: 0

preprocess:
  raw: []
  edges: [{remove_background: {method: edges}}]
  cleaned: [remove_background]
  replaced: [{replace_background: {views: 3}}]

experiments:
  cluttered:
    preprocess: raw
    model: &network
      finetune: densenet121
      blocks: 16
      optimizer: nadam
      learning_rate: 0.0002  # a tenth of the paper's, at which frozen batch norms collapse
      batch_size: 128
      epochs: 500
      patience: 20
      zca: 0.000001
      augment: {flip: horizontal, zoom: 0.3, shift: 0.3, rotate: 30}
  edges: {preprocess: edges, model: *network}
  cleaned: {preprocess: cleaned, model: *network}

  unwhitened:
    preprocess: cleaned
    model: {finetune: densenet121, blocks: 16, optimizer: nadam, epochs: 500, patience: 20}

  # Beyond the paper: frozen features that transfer to other cameras, and new backgrounds.
  frozen:
    preprocess: raw
    model: &frozen {features: [{dinov2_small: {depths: 0}}], classifier: {logistic: {c: 0.003}}}
  replaced: {preprocess: replaced, model: *frozen}
