"""Reject a Python version or platform that TensorFlow has no build for, and print the command that fixes it.

`import zoo`, `make` and pip all run this check. This file, and each `__init__.py` above it, must parse on Python 3.6.
"""

import os
import sys

PYTHON_VERSION = "3.14"  # an installed package has no .python-version; a test keeps the two equal


def check() -> None:
    """Exit with an error message if the platform or the Python version is unsupported."""
    if sys.platform == "darwin" and os.uname().machine == "x86_64":
        sys.exit(
            "Error: The zoo cannot run on an Intel Mac, as TensorFlow is no longer built for those. "
            "If this Mac has Apple silicon, install an arm64 Python: this one runs under Rosetta."
        )
    actual_version = f"{sys.version_info[0]}.{sys.version_info[1]}"
    if actual_version != PYTHON_VERSION:
        sys.exit(f"Error: The zoo requires Python {PYTHON_VERSION}, and this is {actual_version}. {_describe_fix()}")


def _describe_fix() -> str:
    """Return instructions whose last line is a command that installs the zoo with `PYTHON_VERSION`."""
    import shlex
    import shutil
    import subprocess
    from pathlib import Path

    root = Path(__file__).resolve().parents[2]
    is_checkout = (root / "tools" / "ensure-venv").is_file()
    # pip builds a git URL from inside a temporary clone, whose path must not appear in the command.
    directory = "." if Path.cwd() == root else str(root)
    if is_checkout and shutil.which("make"):
        purpose = f"To install it into .venv with Python {PYTHON_VERSION} and train a model, run this in a clone"
        command = ["make", "run"] if directory == "." else ["make", "-C", directory, "run"]
    else:
        purpose = f"To install the zoo command with Python {PYTHON_VERSION}, run this (`pip install uv` provides uv)"
        source = directory if is_checkout else _read_install_source(str(root))
        command = ["uv", "tool", "install", "--python", PYTHON_VERSION, source]
    command_line = subprocess.list2cmdline(command) if sys.platform == "win32" else " ".join(map(shlex.quote, command))
    return f"{purpose}:\n\n    {command_line}"


def _read_install_source(site_directory: str) -> str:
    """Return the URL that the package was installed from (PEP 610). Its name is no substitute: it is not on PyPI."""
    import json
    from pathlib import Path

    for path in Path(site_directory).glob("keras_model_zoo-*.dist-info/direct_url.json"):
        origin = json.loads(path.read_text(encoding="utf-8"))
        if "vcs_info" in origin:
            return "{vcs}+{url}@{commit_id}".format(url=origin["url"], **origin["vcs_info"])
        return origin["url"]
    return "PATH_TO_WHEEL_OR_CLONE"


def __getattr__(name: str) -> object:
    """Provide setuptools as `build_backend`. pyproject.toml imports it from here so that pip runs `check` first."""
    if name != "build_backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from setuptools import build_meta

    return build_meta


if __name__ == "__main__":
    check()
