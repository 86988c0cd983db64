"""Hypothesis tests of shape differences."""
