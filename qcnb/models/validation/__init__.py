"""Cross-validation, metrics and model comparison."""
