"""Synthetic lateral head X-rays with known differences between controls and cases."""

from qcnb.cohort.synthetic.generator import demo_cohort, write_demo

__all__ = ["demo_cohort", "write_demo"]
