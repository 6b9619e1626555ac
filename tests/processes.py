"""Helpers that run the installed command in a shell."""

import os
import subprocess
import sys
from typing import NamedTuple

# Part of the message that ce prints for an unexpected exception
INTERNAL_ERROR_PHRASE = "does not handle"
TIMEOUT_SECONDS = 60

# A child inherits its parent's peak RSS, so a small intermediate process takes the measurement.
PEAK_RSS_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1], shell=True, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class ShellResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_shell(script, **environment):
    """Run `script` in bash with extra `environment` variables, and assert that ce did not crash."""
    process = subprocess.run(
        ["bash", "-c", script],
        capture_output=True,
        env=os.environ | environment,
        timeout=TIMEOUT_SECONDS,
    )
    stderr = process.stderr.decode()
    assert "Traceback" not in stderr, stderr
    assert INTERNAL_ERROR_PHRASE not in stderr, stderr
    return ShellResult(process.returncode, process.stdout.decode(), stderr)


def measure_peak_rss_mb(script):
    """Return the peak resident memory of the shell `script`, which must succeed, in MiB."""
    output = subprocess.check_output([sys.executable, "-c", PEAK_RSS_SCRIPT, script])
    return int(output.split()[-1]) / 1024
