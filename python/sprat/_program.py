"""The package's copy of the program `sprat`. It does the work that should stay out of this process: downloading, whose
libraries could clash with Python's own, and looking at GPUs, whose drivers do not survive a fork."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from sprat.errors import Error

_PATH = Path(__file__).parent / "bin" / "sprat"


def ask(*arguments: str) -> Any:
    """What a command prints with --json, or None. On a terminal it shows its own progress."""
    errors = None if sys.stderr and sys.stderr.isatty() else subprocess.PIPE
    env = os.environ | {"LD_ORIGIN_PATH": str(_PATH.parent)}  # how it finds its libraries where /proc is absent
    with subprocess.Popen([_PATH, *arguments, "--json"], stdout=subprocess.PIPE, stderr=errors, env=env) as program:
        try:
            answer, said = program.communicate()
        finally:
            program.terminate()  # after an interruption; killing it would leave its files behind
    messages = (said or b"").decode(errors="replace")
    if program.returncode and not answer:
        raise Error(f"`sprat {arguments[0]}` failed with status {program.returncode}: {messages}")
    for line in messages.splitlines():
        if line.startswith("sprat: ") and not program.returncode:
            logging.getLogger("sprat").warning("%s", line.removeprefix("sprat: "))
    return json.loads(answer or "null")
