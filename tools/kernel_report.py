"""Prints what ptxas said of each CUDA kernel in a build, and fails if a quick one uses local memory on sm_90.

python tools/kernel_report.py build/ninja-*
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Kernel(NamedTuple):
    name: str
    architecture: str
    registers: int
    stack: int  # bytes of local memory for a thread, with all that it calls
    spills: int


def kernels_in(log: str) -> Iterator[Kernel]:
    readable = subprocess.run(["c++filt"], input=log, capture_output=True, text=True, check=True).stdout
    for entry in readable.split("Compiling entry function")[1:]:
        ((name, architecture),) = re.findall(r"^ '.*?kernel<(.*?) ?>\(.*' for '(\w+)'", entry)
        (registers,) = re.findall(r"Used (\d+) registers", entry)
        stacks = re.findall(r"(\d+) bytes (?:stack frame|cumulative stack size)", entry)
        spills = re.findall(r"(\d+) bytes spill stores", entry)
        short = re.sub(r"ts::(cuda::)?", "", name)
        yield Kernel(short, architecture, int(registers), max(map(int, stacks)), sum(map(int, spills)))


def is_quick(kernel: Kernel) -> bool:
    """Whether it does the ordinary elements or rows of a closed form, to first order."""
    return kernel.name.startswith(("Quick<", "PullBack<")) or bool(
        re.match(r"Rows<(correlation|lkj)::.*EachRow", kernel.name)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="+")
    parser.add_argument("--all", action="store_true", help="list every kernel, and not just those at fault")
    options = parser.parse_args()
    logs = [log for build in options.build for log in sorted(build.glob("cuda/*.log"))]
    kernels = [kernel for log in logs for kernel in kernels_in(log.read_text())]
    quick = [kernel for kernel in kernels if kernel.architecture.startswith("sm_90") and is_quick(kernel)]
    faults = [kernel for kernel in quick if kernel.stack or kernel.spills]
    for kernel in kernels if options.all else faults:
        print("{1} {2:4} registers {3:6} B stack {4:6} B spilled  {0}".format(*kernel))
    if not quick:
        raise SystemExit("no kernel was built for sm_90: build with TORCH_CUDA_ARCH_LIST=9.0")
    if faults:
        raise SystemExit(f"{len(faults)} of {len(quick)} quick kernels use local memory")
    print(
        f"None of the {len(quick)} quick kernels for sm_90 uses local memory. "
        f"The largest stack of the others is {max(kernel.stack for kernel in kernels)} bytes."
    )


if __name__ == "__main__":
    main()
