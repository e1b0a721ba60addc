"""What every layer needs: the project context, options, errors, the memo and devices."""
