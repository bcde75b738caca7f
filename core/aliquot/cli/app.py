"""`aliquot app`"""

import os
import subprocess
import sys
from typing import Annotated

from typer import Option

from aliquot.bundled import app_folder
from aliquot.cli.options import Scheduler


def app(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="By default 8501, or the next free one.")
    ] = None,
    browser: Annotated[bool, Option(help="Open a browser tab.")] = True,
    scheduler: Scheduler = None,
) -> None:
    """Open the app. It listens on this machine only."""
    # As flags, these outrank any Streamlit settings in the environment.
    flags = ["--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    flags += ["--server.enableCORS=true", "--server.enableXsrfProtection=true"]
    flags += [f"--server.port={port}"] if port else []
    flags += [] if browser else ["--server.headless=true"]
    os.environ |= {"ALIQUOT_SCHEDULER": scheduler} if scheduler else {}
    script = str(app_folder() / "app.py")
    # Without -P, a stray numpy.py in the user's folder would be imported.
    command = [sys.executable, "-P", "-m", "streamlit", "run", script, *flags]
    if sys.platform == "win32":
        # There execv splits arguments at spaces, and returns to the prompt while the app runs on.
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
