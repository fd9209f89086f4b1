"""Run one of our modules in another process, where a crash or a hang cannot take us along."""

import os
import subprocess
import sys


def exit_code(
    module: str, *arguments: str, given: bytes = b"", patience: float | None = None
) -> int | None:
    """None if it was still running after that many seconds."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-m", module, *arguments]
    folder = os.path.dirname(sys.executable)  # files in the current one would shadow our imports
    try:
        return subprocess.run(
            command, input=given, capture_output=True, timeout=patience, env=environment, cwd=folder
        ).returncode
    except subprocess.TimeoutExpired:
        return None
