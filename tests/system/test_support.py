"""The supported Python: its declarations, the error under another version, and the environment that `make` creates."""

import ast
import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT
from packaging.requirements import Requirement

from zoo.system import support

VERSION = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
PYPROJECT_TEXT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
PROJECT = tomllib.loads(PYPROJECT_TEXT)["project"]
requires_make = pytest.mark.skipif(os.name == "nt" or not shutil.which("make"), reason="needs make and POSIX scripts")


def get_requirements(**environment):
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    requirements = [Requirement(text) for line in lines if (text := line.partition("#")[0].strip())]
    return [entry for entry in requirements if not entry.marker or entry.marker.evaluate(environment)]


def mock_interpreter(monkeypatch, minor_version, platform="linux", machine="x86_64"):
    mock_sys = SimpleNamespace(platform=platform, version_info=(3, minor_version, 1), exit=sys.exit)
    monkeypatch.setattr(support, "sys", mock_sys)
    monkeypatch.setattr(support, "os", SimpleNamespace(uname=lambda: SimpleNamespace(machine=machine)))


def get_suggested_command(monkeypatch, minor_version=15):
    mock_interpreter(monkeypatch, minor_version)
    with pytest.raises(SystemExit, match=f"requires Python {VERSION}, and this is 3.{minor_version}") as error:
        support.check()
    return shlex.split(str(error.value).splitlines()[-1])


def test_python_version_declarations_agree():
    assert support.PYTHON_VERSION == VERSION
    assert PROJECT["requires-python"] == f"=={VERSION}.*"
    assert f"python_version >= '{VERSION}'" in PYPROJECT_TEXT


@pytest.mark.parametrize(
    "path",
    ["train.py", "tune.py", "zoo/__main__.py", "zoo/__init__.py", "zoo/system/__init__.py", "zoo/system/support.py"],
)
def test_files_before_the_version_check_parse_on_old_pythons(path):
    ast.parse((ROOT / path).read_text(encoding="utf-8"), feature_version=(3, 6))


def test_import_needs_only_the_standard_library_as_the_build_backend_requires():
    subprocess.run([sys.executable, "-S", "-c", "import zoo.system.support"], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("platform", "machine", "is_supported"),
    [("linux", "aarch64", True), ("win32", "AMD64", True), ("darwin", "arm64", True), ("darwin", "x86_64", False)],
)
def test_pip_and_import_reject_only_an_intel_mac(platform, machine, is_supported, monkeypatch):
    mock_interpreter(monkeypatch, sys.version_info.minor, platform, machine)
    requirements = get_requirements(sys_platform=platform, platform_machine=machine)
    assert any("intel.mac" in str(entry) for entry in requirements) != is_supported
    if is_supported:
        support.check()
    else:
        with pytest.raises(SystemExit, match="Intel Mac"):
            support.check()


@pytest.mark.parametrize("minor_version", [6, 13, 15])
def test_error_in_a_checkout_suggests_make(minor_version, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert get_suggested_command(monkeypatch, minor_version) == ["make", "-C", str(ROOT.resolve()), "run"]
    monkeypatch.chdir(ROOT)
    assert get_suggested_command(monkeypatch, minor_version) == ["make", "run"]


def test_error_in_a_checkout_without_make_suggests_uv(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert get_suggested_command(monkeypatch) == ["uv", "tool", "install", "--python", VERSION, str(ROOT.resolve())]


@pytest.mark.parametrize(
    ("origin", "expected_source"),
    [
        ({"url": "file:///zoo.whl", "archive_info": {}}, "file:///zoo.whl"),
        ({"url": "file:///zoo", "vcs_info": {"vcs": "git", "commit_id": "abc"}}, "git+file:///zoo@abc"),
        (None, "PATH_TO_WHEEL_OR_CLONE"),
    ],
)
def test_error_in_an_installed_package_suggests_its_source(origin, expected_source, tmp_path, monkeypatch):
    monkeypatch.setattr(support, "__file__", str(tmp_path / "zoo/system/support.py"))
    if origin:
        Path("keras_model_zoo-1.dist-info").mkdir()
        Path("keras_model_zoo-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    assert get_suggested_command(monkeypatch) == ["uv", "tool", "install", "--python", VERSION, expected_source]


def test_every_upper_bound_has_a_comment():
    extras = [entry for entries in PROJECT["optional-dependencies"].values() for entry in entries]
    requirements_text = (ROOT / "requirements.txt").read_text(encoding="utf-8")
    required = [text for line in requirements_text.splitlines() if (text := line.partition("#")[0].strip())]
    for entry in required + extras:
        if any(specifier.operator in ("<", "<=", "~=") for specifier in Requirement(entry).specifier):
            assert f'"{entry}",  # ' in PYPROJECT_TEXT or f"{entry}  # " in requirements_text


def test_numpy_bound_excludes_the_release_that_breaks_tensorflow():
    assert "2.6.0" not in {entry.name: entry.specifier for entry in get_requirements()}["numpy"]


def test_gpu_extra_extends_the_required_tensorflow():
    (gpu,) = map(Requirement, PROJECT["optional-dependencies"]["gpu"])
    assert gpu.extras == {"and-cuda"}
    assert [entry.name for entry in get_requirements() if entry.name.startswith("tensorflow")] == [gpu.name]


def write_script(path, body):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    Path(path).chmod(0o755)


def write_python_stub(path, version):
    """Write an interpreter that reports `version`, logs pip's arguments, and copies itself into each environment."""
    script = f"""
    case "$*" in
      -VV) echo Python {version} ;;
      *support.py) [ {version} = {VERSION} ] ;;
      *sys.executable*) echo "$0" ;;
      *base_prefix*) echo "{path}" ;;
      "-m venv"*) for last; do :; done; mkdir -p "$last/bin"; cp "$0" "$last/bin/python"; touch "$last/pyvenv.cfg" ;;
      "-m pip"*" uv") cp uv-stub "${{0%/*}}/uv" ;;
      "-m pip"*) echo "{path}" >>pip.log ;;
    esac"""
    write_script(path, script)


@pytest.fixture
def run_make(tmp_path):
    """Copy the build files to `tmp_path`. Return a function that runs `make run` there with only stubs on PATH."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "requirements.txt"):
        shutil.copy(ROOT / name, name)
    shutil.copytree(ROOT / "tools", "tools")
    Path("system").mkdir()
    for name in ("cat", "cp", "head", "make", "mkdir", "rm", "sh", "touch", "tr"):
        Path("system", name).symlink_to(shutil.which(name))
    write_python_stub("downloaded/python", VERSION)
    write_script("uv-stub", f'echo "{tmp_path}/downloaded/python"')
    environment = {"PATH": os.pathsep.join(str(tmp_path / name) for name in ("shims", "local bin", "system"))}

    def run(*arguments, expected_status=0):
        process = subprocess.run(["make", "run", *arguments], env=environment, capture_output=True, text=True)
        assert process.returncode == expected_status, process.stderr
        return process.stderr

    return run


def read_installations():
    return Path("pip.log").read_text().splitlines()


def create_stale_environment():
    write_python_stub(".venv/bin/python", "3.13")
    for name in ("pyvenv.cfg", ".installed", "user-file"):
        Path(".venv", name).touch()


@requires_make
@pytest.mark.parametrize("name", [f"python{VERSION}", "python", "py"])
def test_make_skips_failing_shims_and_installs_once(name, run_make):
    write_script(f"shims/python{VERSION}", "exit 127")
    write_python_stub("shims/python3", "3.15")
    write_python_stub(f"local bin/{name}", VERSION)
    run_make()
    run_make()
    assert read_installations() == [f"local bin/{name}"]


@requires_make
def test_make_rebuilds_an_environment_of_another_version_despite_its_stamp(run_make):
    create_stale_environment()
    write_python_stub("local bin/python3", VERSION)
    run_make()
    assert read_installations() == ["local bin/python3"]
    assert not Path(".venv/user-file").exists()


@requires_make
def test_python_variable_overrides_an_existing_environment(run_make):
    write_python_stub("local bin/python3", VERSION)
    write_python_stub("custom/python", VERSION)
    for arguments in ([], ["PYTHON=custom/python"], ["PYTHON=custom/python"], []):
        run_make(*arguments)
    assert read_installations() == ["local bin/python3", "custom/python"]


@requires_make
@pytest.mark.parametrize("command", ["python3", "missing"])
def test_unsupported_python_variable_fails_before_deleting(command, run_make):
    create_stale_environment()
    write_python_stub("local bin/python3", "3.15")
    assert f"PYTHON={command} is not a supported Python {VERSION}" in run_make(f"PYTHON={command}", expected_status=2)
    assert Path(".venv/user-file").exists()


@requires_make
def test_make_uses_uv_from_path(run_make):
    write_script("local bin/uv", "exec ./uv-stub")
    run_make()
    assert read_installations() == ["downloaded/python"]
    assert not Path(".venv-uv").exists()


@requires_make
def test_make_installs_uv_through_a_shim_that_fails_in_the_checkout(run_make, tmp_path):
    write_python_stub("global/python", "3.15")
    write_script("shims/python3", f'[ ! -e .python-version ] && exec "{tmp_path}/global/python" "$@"')
    run_make()
    assert read_installations() == ["downloaded/python"]


@requires_make
def test_failed_download_keeps_the_environment(run_make):
    create_stale_environment()
    write_script("local bin/uv", '[ "$1" = --version ]')
    assert f"uv could not provide Python {VERSION}" in run_make(expected_status=2)
    assert Path(".venv/user-file").exists()
