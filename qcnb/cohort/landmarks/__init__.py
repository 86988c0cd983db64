"""Landmark files: one module for each format, then label and coordinate conversion."""
