"""Where the app's scripts and the demo data are: in the wheel, or in a checkout."""

from pathlib import Path


def app_folder() -> Path:
    packages = Path(__file__).parents[1]
    return packages.parent if packages.name == "core" else packages / "aliquot_app"
