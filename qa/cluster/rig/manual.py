"""Runs the commands that a page of the manual shows."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from .process import Daemon, Env, free_port

# A block fenced as `sh`, or a step that the page hides in a comment.
STEP = re.compile(r"^ *```sh\n(.*?)^ *```$|<!-- run: (.*?) -->", re.MULTILINE | re.DOTALL)
SERVER = re.compile(r"^.*horus-kds .*& *(#.*)?$", re.MULTILINE)
EXAMPLE_PORT = re.compile(r"(?<=127\.0\.0\.1:)[79]45\d\b")

PRELUDE = """
set -ex
await_server() {
  { set +x; } 2>/dev/null
  until ss -Htlnp | grep -qE ":($1) .*pid=$2,"; do kill -0 "$2"; sleep 0.05; done
  set -x
}
"""


def commands(page: Path) -> str:
    return "\n".join(block or hidden for block, hidden in STEP.findall(page.read_text()))


def run_script(script: str, env: Env, directory: Path) -> str:
    """Runs it as a reader would type it, except that example ports become free ones."""
    __tracebackhide__ = True
    ports = {example: str(free_port()) for example in set(EXAMPLE_PORT.findall(script))}
    script = EXAMPLE_PORT.sub(lambda match: ports[match[0]], script)
    script = SERVER.sub(rf"\g<0>\nawait_server '{'|'.join(ports.values())}' $!", script)
    with Daemon(["setsid", "bash", "-c", PRELUDE + script], env, directory) as shell:
        try:
            shell.wait(timeout=900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        return shell.log
