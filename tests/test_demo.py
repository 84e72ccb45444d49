import os
import re
import subprocess
import sys


def test_demo_with_the_compiler_settings_that_users_get(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, "-m", "kernax.demo", "--output", tmp_path / "figure.png"]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert float(re.search(r"best accuracy ([\d.]+)%", printed)[1]) > 98
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
