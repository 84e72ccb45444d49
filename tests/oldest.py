"""Prints the declared minimum of each requirement as a pin, for `make oldest`."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["plot"], *extras["sklearn"]):
    print(requirement.replace(">=", "=="))
