"""The package works outside the checkout, from a wheel and from a git URL. `make test-install`"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from benchmarks.app import chromium
from benchmarks.servers import HOST, free_ports, process, wait_until
from tests.browser.user import User
from tests.released import writer

ROOT = Path(__file__).parents[1]
CHECK_MODELS = """
import pathlib, sys, writer
for name in writer.MODELS:
    writer.check(pathlib.Path(sys.argv[1], f"{name}.aqm"))
"""
PANDAS_COMES_BEFORE_THREADS = "import sys, aliquot.models.learners; sys.modules['pandas']"
pytestmark = pytest.mark.install


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def interpreter(version):
    """One on the PATH, or one that pyenv holds."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in (shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")):
        if path and not subprocess.run([path, "-V"], capture_output=True).returncode:
            return path
    pytest.skip(f"Python {version} is not installed")


def install(version, venv, *requirements):
    run(interpreter(version), "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "-q",
        "--no-compile",
        *requirements,
    )
    return python


def outside_checkout():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_profile_and_app(version, origin, origins, tmp_path):
    python = install(version, venv := tmp_path / "venv", origins[origin])
    aliquot, outside = venv / "bin/aliquot", {"cwd": tmp_path, "env": outside_checkout()}

    flights = run(
        python, "-c", "from aliquot import demo; print(demo.flights())", **outside
    ).strip()
    assert Path(flights).is_relative_to(venv)
    assert json.loads(run(aliquot, "profile", flights, "--json", **outside))["n_rows"] == 336_776

    [port], log = free_ports(1), tmp_path / "app.log"
    with (
        process([aliquot, "app", "--no-browser", f"--port={port}"], log, **outside),
        chromium() as browser,
        User.at(browser, f"http://{HOST}:{port}", "light") as user,
    ):
        wait_until(lambda: socket.create_connection((HOST, port)).close() is None, log)
        user.page.goto("/")
        user.presses("Open flights")
        user.sees("336,776 rows")
        user.look(f"installed-{version}-{origin}")
    shutil.rmtree(venv)


def test_models_outlive_a_release_of_scikit_learn(origins, tmp_path):
    """Python 3.11 has no release after 1.9, so each way crosses a release of both."""
    pythons, saved = [], []
    for version, release in {"3.11": "==1.9.*", "3.13": ">=1.10"}.items():
        pythons.append(
            install(version, tmp_path / version, origins["wheel"], f"scikit-learn{release}")
        )
        run(pythons[-1], "-c", PANDAS_COMES_BEFORE_THREADS, env=outside_checkout())
        saved.append(tmp_path / f"models-{version}")
        run(pythons[-1], writer.__file__, saved[-1], *writer.MODELS, env=outside_checkout())
    for python, folder in zip(pythons, reversed(saved), strict=True):
        run(
            python,
            "-c",
            CHECK_MODELS,
            folder,
            cwd=Path(writer.__file__).parent,
            env=outside_checkout(),
        )
        shutil.rmtree(python.parents[1])
