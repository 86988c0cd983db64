"""Validation of the landmarks and images of a cohort."""
