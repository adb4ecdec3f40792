"""What a benchmark ran on, and how long a call takes there."""

import os
import platform
import re
import time
from importlib.metadata import packages_distributions, version
from pathlib import Path


def describe_machine(*peers):
    import jax

    installed = {name for names in packages_distributions().values() for name in names}
    versions = [f"{name} {version(name)}" for name in ("jax", "optax", *peers) if name in installed]
    return (
        f"{platform.machine()}, {os.cpu_count()} cores; device: {jax.devices()[0].device_kind}; "
        f"Python {platform.python_version()}, {', '.join(versions)}"
    )


def describe_hardware():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    processor = model[1] if model else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}"


def timed(call, repeats):
    """The first call's seconds, the best of the later ones', and what it returns."""
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return seconds[0], min(seconds[1:]), result
