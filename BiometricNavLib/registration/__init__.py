"""Volume and slice-to-volume registration."""
