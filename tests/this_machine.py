"""What the tests ask of Linux."""

import re
import socket
from pathlib import Path


def process_bytes(field):
    """VmRSS for what is resident, VmSize for what is mapped."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
