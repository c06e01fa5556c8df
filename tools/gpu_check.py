"""Builds a copy of the project for the local GPU, then runs the CUDA tests, a memory check and the benchmark.

It uses the interpreter that runs it, and installs nothing. docs/gpu.md lists what it needs.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "build" / "gpu-check"
FOLDERS = ("bench", "csrc", "docs", "examples", "tests", "tools", "torchstan")
STAGES = ("tests", "sanitizer", "bench")
MODULES = (
    "torch",
    "setuptools",
    "pybind11",
    "ninja",
    "tqdm",
    "pytest",
    "xdist",
    "hypothesis",
    "mpmath",
    "scipy",
)

# The tests that run every kernel on small input, with each tensor in an allocation of its own.
SANITIZED = "test_kernels_ or (test_nothing_waits and not icdf)"
SANITIZER = (
    "--tool memcheck --kernel-name kns=_ZN2ts4cuda --padding 64 --report-api-errors no --launch-timeout 120 "
    "--error-exitcode 1"
)


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float


def run(name: str, command: Sequence[str], limit: float, shown: int = 25, **variables: str) -> Outcome:
    """Runs a stage in the copy, and prints the end of its log."""
    start, log = time.monotonic(), COPY / f"{name}.log"
    path = os.pathsep.join(filter(None, [str(COPY), os.environ.get("PYTHONPATH")]))
    environment = {
        **os.environ,
        "PYTHONPATH": path,
        "PYTHONUNBUFFERED": "1",
        "TORCHSTAN_ISA": "",
        **variables,
    }
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=COPY, env=environment, stdout=file, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        verdict = "FAILED" if process.wait(limit) else "passed"
    except subprocess.TimeoutExpired:
        verdict = "OUT OF TIME"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # with its workers
    ending = log.read_text(errors="replace").splitlines()[-shown:]
    print("\n".join([f"\n== {name}", *(line[:200] for line in ending)]), flush=True)
    return Outcome(name, verdict, time.monotonic() - start)


def cuda_tool(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('CUDA_HOME', '')}/bin") or shutil.which(name)


def check_machine(stages: Sequence[str], on_host: bool) -> None:
    tools = [] if on_host else ["nvcc", *["compute-sanitizer"] * ("sanitizer" in stages)]
    missing = [name for name in MODULES if not importlib.util.find_spec(name)]
    missing += [name for name in tools if not cuda_tool(name)]
    if missing:
        sys.exit(f"Not found, with {sys.executable} as Python: {', '.join(missing)}. See docs/gpu.md.")
    import torch

    if not (on_host or torch.cuda.is_available()):
        sys.exit(f"torch {torch.__version__} in {sys.executable} sees no GPU.")


def local_architectures() -> str:
    import torch

    capabilities = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    return " ".join(f"{major}.{minor}" for major, minor in sorted(capabilities))


def build(on_host: bool, limit: float) -> Outcome:
    """Leaves out the SIMD backends, which need xsimd: CPU tensors go through the CUDA kernels' code."""
    for folder in FOLDERS:
        shutil.rmtree(COPY / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, COPY / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for file in ("setup.py", "README.md"):
        shutil.copy2(ROOT / file, COPY)
    # Only a wheel needs the package's metadata, which an older setuptools would refuse.
    (COPY / "pyproject.toml").unlink(missing_ok=True)
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    cuda = {"TORCHSTAN_CUDA": str(int(not on_host)), "TORCH_CUDA_ARCH_LIST": local_architectures()}
    outcome = run("build", command, limit, 25, TORCHSTAN_SIMD="0", **cuda)
    shutil.copy2(ROOT / "pyproject.toml", COPY)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=STAGES, default=STAGES, help="the stages after the build"
    )
    parser.add_argument("--limit", type=float, default=900, help="the seconds after which a stage is ended")
    parser.add_argument("--on-host", action="store_true", help="try out this script, with no GPU and no nvcc")
    options = parser.parse_args()
    stages, limit, on_host = options.only, options.limit, options.on_host
    check_machine(stages, on_host)

    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    pytest += ["tests/test_cuda.py"] if on_host else ["--gpu"]
    workers = str(min(len(os.sched_getaffinity(0)), 8))
    # Each worker would otherwise start a pool of compilers, and a thread for each core.
    alone = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    sanitizer = [] if on_host else [str(cuda_tool("compute-sanitizer")), *SANITIZER.split()]
    sanitized = [*sanitizer, *pytest, *["tests/test_cuda.py"] * (not on_host), "-k", SANITIZED]
    together = {
        "tests": lambda: run("tests", [*pytest, "-n", workers], limit, 25, **alone),
        "sanitizer": lambda: run(
            "sanitizer", sanitized, limit, 25, PYTORCH_NO_CUDA_MEMORY_CACHING="1", **alone
        ),
    }
    bench = [
        sys.executable,
        "-m",
        "bench.gpu",
        *["--device", "cpu", "--size", "1e4", "--peers", "torch"] * on_host,
    ]

    outcomes = [build(on_host, limit)]
    if outcomes[0].verdict == "passed":
        with ThreadPoolExecutor() as pool:
            outcomes += pool.map(lambda name: together[name](), [name for name in together if name in stages])
        if "bench" in stages:  # once the GPU is quiet
            outcomes.append(run("bench", bench, limit, 70))
    print(f"\nThe logs are in {COPY}")
    for outcome in outcomes:
        print("{:10} {:12} {:4.0f} s".format(*outcome))
    sys.exit(any(outcome.verdict != "passed" for outcome in outcomes))


if __name__ == "__main__":
    main()
