# The pipeline. Change params.yaml, not this file.
#
# `configure` checks params.yaml and writes one file per stage with that stage's settings and a
# fingerprint of its code. Every other stage depends on its own file instead of params.yaml.
stages:
  configure:
    cmd: plantflow stage configure
    deps:
      - params.yaml
      - remote://plantflow-code
      - plugins
      - weights
    outs:
      - work/configure: {persist: true}  # bypasses the run cache: it is machine-specific
      - work/checksums/configure.json

  ingest:
    cmd: plantflow stage ingest
    deps:
      - work/configure/ingest.json
      - ${data.images}
      - ${data.labels}
      - ${data.groups}
      - ${data.holdout}
    outs:
      - work/ingest
      - work/timings/ingest.json
      - work/checksums/ingest.json

  audit:
    cmd: plantflow stage audit
    deps:
      - work/configure/audit.json
      - work/ingest
    outs:
      - reports/images.parquet
      - reports/matches.parquet
      - reports/groups.csv
      - reports/audit.json
      - work/timings/audit.json
      - work/checksums/audit.json

  validate:
    cmd: plantflow stage validate
    deps:
      - work/configure/validate.json
      - reports/images.parquet
    outs:
      - reports/validation.json
      - work/timings/validate.json
      - work/checksums/validate.json

  split:
    cmd: plantflow stage split
    deps:
      - work/configure/split.json
      - reports/images.parquet
      - reports/validation.json
    outs:
      - work/split
      - work/timings/split.json
      - work/checksums/split.json

  preprocess:
    foreach: ${preprocess}
    do:
      cmd: plantflow stage preprocess ${key}
      deps:
        - work/configure/preprocess@${key}.json
        - work/ingest
      outs:
        - work/preprocess/${key}
        - work/timings/preprocess@${key}.json
        - work/checksums/preprocess@${key}.json

  features:
    foreach: ${experiments}
    do:
      cmd: plantflow stage features ${key}
      meta: {pool: gpu}
      deps:
        - work/configure/features@${key}.json
        - work/preprocess/${item.preprocess}
        - reports/validation.json  # invalid data stops the run before training
      outs:
        - work/features/${key}
        - work/timings/features@${key}.json
        - work/checksums/features@${key}.json

  synthesize:
    foreach: ${experiments}
    do:
      cmd: plantflow stage synthesize ${key}
      meta: {pool: gpu}
      deps:
        - work/configure/synthesize@${key}.json
        - work/split
        - work/preprocess/${item.preprocess}
        - work/features/${key}
      outs:
        - work/synthesize/${key}
        - work/timings/synthesize@${key}.json
        - work/checksums/synthesize@${key}.json

  train:
    foreach: ${experiments}
    do:
      cmd: plantflow stage train ${key}
      meta: {pool: gpu}
      deps:
        - work/configure/train@${key}.json
        - work/split
        - work/preprocess/${item.preprocess}
        - work/features/${key}
        - work/synthesize/${key}
      outs:
        - work/train/${key}
        - work/timings/train@${key}.json
        - work/checksums/train@${key}.json

  evaluate:
    cmd: plantflow stage evaluate
    deps:
      - work/configure/evaluate.json
      - work/split
      - work/train
    outs:
      - work/evaluate
      - reports/predictions.parquet
      - reports/metrics.parquet
      - reports/classes.parquet
      - reports/summary.parquet
      - reports/effects.parquet
      - reports/curves.parquet
      - reports/suspects.parquet
      - reports/quality.parquet
      - reports/plots/experiments.json
      - reports/plots/confusion.json
      - work/timings/evaluate.json
      - work/checksums/evaluate.json

  refit:
    cmd: plantflow stage refit
    meta: {pool: gpu}
    deps:
      - work/configure/refit.json
      - work/evaluate
      - work/split
      - work/preprocess
      - work/features
      - work/synthesize
    outs:
      - work/refit
      - work/timings/refit.json
      - work/checksums/refit.json

  export:
    cmd: plantflow stage export
    deps:
      - work/configure/export.json
      - work/refit
      - work/split
      - work/ingest
      - work/evaluate
      - reports/validation.json
    outs:
      - model: {persist: true}  # or DVC would delete the files that users save there
      - reports/holdout.parquet
      - work/timings/export.json
      - work/checksums/export.json
    metrics:
      - reports/metrics.json: {cache: false}

  explain:
    cmd: plantflow stage explain
    meta: {pool: gpu}
    deps:
      - work/configure/explain.json
      - work/evaluate
      - work/split
      - work/preprocess
      - work/features
      - work/synthesize
      - reports/predictions.parquet
    outs:
      - work/explain
      - work/timings/explain.json
      - work/checksums/explain.json

  report:
    cmd: plantflow stage report
    deps:
      - work/configure/report.json
      - work/ingest
      - work/split
      - work/preprocess
      - work/synthesize
      - work/train
      - work/explain
      - work/timings
      - reports/images.parquet
      - reports/matches.parquet
      - reports/predictions.parquet
      - reports/metrics.parquet
      - reports/classes.parquet
      - reports/summary.parquet
      - reports/effects.parquet
      - reports/curves.parquet
      - reports/quality.parquet
      - reports/suspects.parquet
      - reports/holdout.parquet
      - reports/audit.json
      - reports/validation.json
      - reports/metrics.json
    outs:
      - reports/index.html
      - reports/paper: {persist: true}
      - reports/timings.parquet
      - work/checksums/report.json

params:
  - params.yaml

plots:
  - ACA by experiment:
      template: bar_horizontal
      x: aca
      y: {reports/plots/experiments.json: experiment}
  - Confusion of the headline:
      template: confusion
      x: label
      y: {reports/plots/confusion.json: predicted}
