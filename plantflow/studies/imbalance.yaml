# The study `imbalance`: preprocessing, balancers and networks, at the paper's settings.
# It needs a GPU and days. `imbalance-cpu` is the small version.
data:
  images: data/sample
  labels: data/none   # or a table of images and their classes
  groups: data/none   # or a corrected copy of reports/groups.csv
  holdout: data/none  # or a directory of external images to score
  size: 299

validate:
  min_photos: 2
  max_unreadable: 0.05
  max_imbalance: 10

split:
  folds: 10
  test: 0.2
  validation: 0.2
  seed: 0

preprocess:
  raw: []
  ahe: [ahe]
  clahe: [{clahe: {clip: 2, grid: 10}}]
  sharpened: [{sharpen: {factor: 4}}]
  enhanced: [{clahe: {clip: 2, grid: 10}}, {sharpen: {factor: 4}}]

experiments:
  # Table 1: four networks on the raw images
  resnet50:
    preprocess: raw
    model: &resnet50
      {finetune: resnet50, optimizer: sgd, learning_rate: 0.001, momentum: 0.9, batch_size: 64,
       epochs: 200, patience: 200}
  resnet101:
    preprocess: raw
    model: &resnet101
      {finetune: resnet101, optimizer: sgd, learning_rate: 0.001, momentum: 0.9, batch_size: 64,
       epochs: 200, patience: 200}
  inception_v3:
    preprocess: raw
    model: &inception_v3
      {finetune: inception_v3, optimizer: sgd, learning_rate: 0.001, momentum: 0.9, batch_size: 64,
       epochs: 200, patience: 200}
  xception:
    preprocess: raw
    model: &xception
      {finetune: xception, optimizer: sgd, learning_rate: 0.001, momentum: 0.9, batch_size: 64,
       epochs: 200, patience: 200}

  # Table 2: balancers at 50:50
  smote: {preprocess: raw, balance: smote, model: *resnet50}
  m2m: {preprocess: raw, balance: m2m, model: *resnet50}
  gan:
    preprocess: raw
    balance: &gan {dcgan: {epochs: 2000, batch_size: 32, learning_rate: 0.0001, size: 256}}
    model: *resnet50

  # Table 3: balancers at 60:40
  smote_60_40: {preprocess: raw, balance: {smote: {share: 0.6667}}, model: *resnet50}
  m2m_60_40: {preprocess: raw, balance: {m2m: {share: 0.6667}}, model: *resnet50}
  gan_60_40:
    preprocess: raw
    balance:
      dcgan: {epochs: 2000, batch_size: 32, learning_rate: 0.0001, size: 256, share: 0.6667}
    model: *resnet50

  # Table 4: preprocessing, with the GAN
  ahe_gan: {preprocess: ahe, balance: *gan, model: *resnet50}
  clahe_gan: {preprocess: clahe, balance: *gan, model: *resnet50}
  sharpened_gan: {preprocess: sharpened, balance: *gan, model: *resnet50}
  enhanced_gan: {preprocess: enhanced, balance: *gan, model: *resnet50}

  # Table 5: the other networks with the GAN, on raw and on enhanced images
  gan_resnet101: {preprocess: raw, balance: *gan, model: *resnet101}
  enhanced_gan_resnet101: {preprocess: enhanced, balance: *gan, model: *resnet101}
  gan_inception_v3: {preprocess: raw, balance: *gan, model: *inception_v3}
  enhanced_gan_inception_v3: {preprocess: enhanced, balance: *gan, model: *inception_v3}
  gan_xception: {preprocess: raw, balance: *gan, model: *xception}
  enhanced_gan_xception: {preprocess: enhanced, balance: *gan, model: *xception}

  # Figure 8: the other balancers on enhanced images
  enhanced: {preprocess: enhanced, balance: none, model: *resnet50}
  enhanced_smote: {preprocess: enhanced, balance: smote, model: *resnet50}
  enhanced_m2m: {preprocess: enhanced, balance: m2m, model: *resnet50}
