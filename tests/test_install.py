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

ROOT = Path(__file__).parents[1]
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


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_profile_and_app(version, origin, origins, tmp_path):
    run(interpreter(version), "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    python, aliquot = venv / "bin/python", venv / "bin/aliquot"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "-q",
        "--no-compile",
        origins[origin],
    )
    outside = {"cwd": tmp_path, "env": {n: v for n, v in os.environ.items() if n != "PYTHONPATH"}}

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
