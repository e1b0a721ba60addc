"""The Prefect flows that deployments name."""
