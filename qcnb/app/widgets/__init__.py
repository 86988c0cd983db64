"""Reusable widgets that hold no analysis state."""
