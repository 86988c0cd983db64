"""Features of a study: measurements, patch means and windows of μ."""
