"""Installs torchstan as a user would, each time in a fresh environment outside the checkout.

It builds an sdist of the last commit and a wheel from that. The wheel, the sdist and the git address must
each run the README's first example with torch and no extra. With --test-on, the wheel also runs the tests.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LONGEST_IMPORT = 0.1  # seconds of CPU time, beyond torch's

CHECKS = f"""
import time, torch
start = time.process_time()
import torchstan
seconds = time.process_time() - start
print(f"import: {{1000 * seconds:.0f}} ms")
assert seconds < {LONGEST_IMPORT}

import importlib.resources, sys
assert torchstan.__file__.startswith(sys.prefix)
assert (importlib.resources.files("torchstan") / "py.typed").is_file()
try:
    import torchstan.pyro
except ModuleNotFoundError as error:
    assert ".[pyro]" in str(error)
else:
    sys.exit("Pyro was installed without its extra")
"""


def run(*command: str | Path, directory: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=directory, env=environment, check=True)


def fresh_environment(directory: Path, torch: str) -> Path:
    """Its python. torch goes first, so that torchstan's requirement picks no other."""
    venv.create(directory, with_pip=True, clear=True)
    python = directory / "bin" / "python"
    run(python, "-m", "pip", "install", "--quiet", "pip>=25.1", directory=directory)
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *shlex.split(torch), directory=directory)
    return python


def check_install(requirement: str | Path, example: str, torch: str, directory: Path) -> None:
    print(f"== {requirement}", flush=True)
    python = fresh_environment(directory, torch)
    run(python, "-m", "pip", "install", "--quiet", requirement, directory=directory)
    for arguments in (("-c", example), ("-m", "torchstan"), ("-c", CHECKS)):
        run(python, *arguments, directory=directory)


def run_tests(wheel: Path, source: Path, torch: str, directory: Path) -> None:
    print(f"== the tests of {wheel.name} on {torch}", flush=True)
    python = fresh_environment(directory, torch)
    run(python, "-m", "pip", "install", "--quiet", "--group", "dev", wheel, directory=source)
    run(python, "-m", "pytest", "-q", directory=source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="torch", help="what pip is asked for, options included")
    parser.add_argument("--test-on", nargs="+", default=[], metavar="TORCH", help="such as torch==2.11.0")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="torchstan-") as name:
        work = Path(name)
        source, environment = work / "source", work / "environment"
        run("git", "clone", "--quiet", ROOT, source, directory=work)
        shutil.rmtree(ROOT / "dist", ignore_errors=True)
        run(sys.executable, "-m", "build", "--outdir", ROOT / "dist", source, directory=work)
        (wheel,), (sdist,) = ROOT.glob("dist/*.whl"), ROOT.glob("dist/*.tar.gz")
        example = re.findall(r"```python\n(.*?)```", (source / "README.md").read_text(), re.DOTALL)[0]
        for requirement in (wheel, sdist, f"git+{source.as_uri()}"):
            check_install(requirement, example, options.torch, environment)
        shutil.rmtree(source / "torchstan")  # so that the tests can import only the wheel
        for torch in options.test_on:
            run_tests(wheel, source, torch, environment)


if __name__ == "__main__":
    main()
