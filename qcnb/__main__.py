"""Entry point of `python -m qcnb`."""

from qcnb.cli import main

main()
