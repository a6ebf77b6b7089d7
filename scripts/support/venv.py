"""Python packages that the scripts run, each set in a virtual environment under target/."""

import subprocess
import sys
from pathlib import Path

from support import ROOT


def install(name: str, *requirements: str | Path) -> Path:
    """Gives the folder of the environment's programs. `requirements` are arguments of pip."""
    programs = ROOT / "target" / name / "bin"
    if not (programs / "pip").exists():
        subprocess.check_call([sys.executable, "-m", "venv", programs.parent])
    subprocess.check_call([programs / "python", "-m", "pip", "install", "--quiet", *requirements])
    return programs


def with_happybase() -> Path:
    """A Python that has happybase."""
    requirements = ROOT / "tests" / "clients" / "python" / "requirements.txt"
    return install("happybase", "--requirement", requirements) / "python"
