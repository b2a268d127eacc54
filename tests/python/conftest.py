import subprocess
import sys

import pytest


@pytest.fixture
def command():
    """Runs the `spmd` command as the package does."""

    def run(*words):
        return subprocess.run(
            [sys.executable, "-m", "spmd", *words], capture_output=True, text=True
        )

    return run
