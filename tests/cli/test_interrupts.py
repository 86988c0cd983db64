import subprocess
import sys

import pytest

COMMANDS = """
import os, signal, threading, time
from qcnb import cli

class InterruptingFinalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

@cli.app.command()
def finalizer():
    InterruptingFinalizer()
    for _ in range(500):
        time.sleep(0.01)

@cli.app.command()
def compiled():
    import numba, numpy as np

    @numba.njit(nogil=True)
    def iterate_cosine(n):
        value = 0.0
        for _ in range(n):
            value = np.cos(value)
        return value, np.zeros(1)

    iterate_cosine(1)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    for _ in range(100):
        iterate_cosine(10**7)

cli.main()
"""


@pytest.mark.parametrize("command_name", ["finalizer", "compiled"])
def test_ctrl_c_exits_with_130_and_no_traceback(command_name):
    arguments = [sys.executable, "-c", COMMANDS, command_name]
    run = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert run.returncode == 130
    assert "Traceback" not in run.stderr
