"""`python -m plantflow`."""

from plantflow.cli import main

main()
