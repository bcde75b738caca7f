"""How the app is started, and how its jobs end."""

import os
import subprocess
import sys
import tomllib

import polars as pl
import pytest

from aliquot.app import jobs
from aliquot.bundled import app_folder
from commands import aliquot


def test_a_panic_ends_a_job_with_an_error():
    def panic(progress):
        raise pl.exceptions.PanicException("out of bounds")

    job = jobs.Job("panic", panic)
    job.wait(10)
    assert "out of bounds" in str(job.error)


def test_on_windows_the_command_waits_for_a_protected_app(monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "call", lambda command: started.extend(command) or 7)
    monkeypatch.setattr(os, "execv", lambda *_: pytest.fail("It would not wait."))
    monkeypatch.setattr(sys, "platform", "win32")
    assert aliquot("app").code == 7
    settings = tomllib.loads((app_folder() / ".streamlit/config.toml").read_text())["server"]
    for name in ("enableCORS", "enableXsrfProtection"):
        assert settings[name]
        assert f"--server.{name}=true" in started
