"""Waiting for a JupyterLab that a test started."""

import json
import socket
import time
from contextlib import suppress


def once_listening(server, folder, patience=300):
    """What the server wrote about itself under `folder`. It logs that it is running before it writes or listens."""
    deadline = time.monotonic() + patience
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(StopIteration, json.JSONDecodeError, ConnectionRefusedError):
            facts = json.loads(next(folder.rglob("jpserver-*.json")).read_text())
            socket.create_connection(("127.0.0.1", facts["port"])).close()
            return facts
        time.sleep(0.1)
    raise AssertionError(f"JupyterLab did not start; its exit status is {server.poll()}")
