"""The only code that talks to DVC or Prefect."""
