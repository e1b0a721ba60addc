# The schedule. `plantflow serve` deploys this file and starts the workers.
name: plantflow

# Each worker runs the flows in its own directory, which `plantflow worker` names.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PLANTFLOW_PROJECT }}"

deployments:
  - name: nightly
    entrypoint: flows/pipeline.py:pipeline
    parameters: {gpu_deployment: plantflow-stage/gpu, publish: true}
    schedules:
      - {cron: "0 2 * * *", timezone: UTC, slug: nightly}
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    work_pool: {name: cpu}

  - name: gpu
    entrypoint: flows/pipeline.py:stage
    work_pool: {name: gpu}
