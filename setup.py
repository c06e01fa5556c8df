"""Builds the extension module and one shared library for each backend, with ninja and without torch.

docs/building.md lists the environment variables that this reads.
"""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import ninja
import pybind11
from ninja.ninja_syntax import Writer
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
CSRC = ROOT / "csrc"
FAMILIES = sorted(header.stem for header in (CSRC / "ops").glob("*.h"))

INSTRUCTION_SETS = {"baseline": ""}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = "-mavx2 -mfma"
    INSTRUCTION_SETS["avx512"] = (
        "-mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma -mprefer-vector-width=512"
    )
EMULATED_AVX512 = "-DXSIMD_WITH_EMULATED=1 -DTS_EMULATED_BITS=512 -DTS_COLD_BUILD -O1"

# Products are fused only where a formula says fma(), so a value has the same bits whatever else is computed.
CXX_FLAGS = (
    "-std=c++17 -O3 -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno -fno-trapping-math "
    "-Wall -Wextra -Wno-psabi"
)
NVCC_FLAGS = "-std=c++17 -O3 --fmad=false -Xcompiler -fPIC,-fvisibility=hidden,-Wall"
# Interleaves a formula's independent chains, which GCC otherwise leaves one after another on x86.
GCC_SCHEDULING = "-fschedule-insns -fsched-pressure"


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "0") != "0"


def include(directory: Path | str, option: str = "-isystem") -> str:
    return f"{option} {shlex.quote(str(directory))}"


def xsimd_directory() -> Path:
    if chosen := os.environ.get("XSIMD_INCLUDE_DIR"):
        return Path(chosen)
    pythran = importlib.util.find_spec("pythran")
    if pythran is None or pythran.origin is None:
        sys.exit("xsimd's headers were not found: install pythran, or set XSIMD_INCLUDE_DIR")
    return Path(pythran.origin).parent


def find_nvcc() -> str | None:
    if os.environ.get("TORCHSTAN_CUDA") == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which("nvcc", path=f"{home}/bin" if home else None)
    if nvcc is None and is_on("TORCHSTAN_CUDA"):
        sys.exit("TORCHSTAN_CUDA is set, but nvcc was not found: put it on PATH, or set CUDA_HOME")
    return nvcc


def cuda_architectures() -> str:
    """nvcc's flags for TORCH_CUDA_ARCH_LIST; by default the local GPUs, or else sm_75, each with PTX."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if not listed and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
        local = subprocess.run(query, capture_output=True, text=True, check=False).stdout
        listed = [f"{version}+PTX" for version in sorted(set(re.findall(r"^\d+\.\d$", local, re.MULTILINE)))]
    flags = []
    for entry in listed or ["7.5+PTX"]:
        if not (match := re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)):
            sys.exit(f"TORCH_CUDA_ARCH_LIST takes entries such as 9.0 or 8.6+PTX, not {entry!r}")
        number = match[1] + match[2]
        flags += [
            f"-gencode arch=compute_{number},code={kind}_{number}"
            for kind in ["sm", "compute"][: 1 + bool(match[3])]
        ]
    return " ".join(flags)


class BuildGraph:
    """Writes the ninja file. Paths of products are relative to the build directory."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        writer.rule(
            "compile",
            "$tool $flags -MMD -MF $out.d -c $in -o $out",
            depfile="$out.d",
            deps="gcc",
            description="compile $out",
        )
        writer.rule(  # keeps ptxas's account of each kernel, for tools/kernel_report.py
            "nvcc",
            "$tool $flags -Xptxas -v -MMD -MF $out.d -c $in -o $out 2> $out.log || (cat $out.log; false)",
            depfile="$out.d",
            deps="gcc",
            description="compile $out",
        )
        writer.rule("link", "$tool -shared $in -o $out $flags", description="link $out")

    def compile(self, group: str, source: str, tool: str, flags: str, family: str = "") -> str:
        target = f"{group}/{family or Path(source).stem}.o"
        rule, variable = ("nvcc", "NVCCFLAGS") if group == "cuda" else ("compile", "CXXFLAGS")
        flags += " " + os.environ.get(variable, "")  # last, so that they win
        if family:
            flags += f" -DTS_FAMILY={family} '-DTS_FAMILY_HEADER=\"ops/{family}.h\"'"
        self.writer.build(target, rule, str(CSRC / source), variables={"tool": tool, "flags": flags})
        return target

    def compile_families(self, group: str, source: str, tool: str, flags: str) -> list[str]:
        return [self.compile(group, source, tool, flags, family) for family in FAMILIES]

    def link(self, library: str, objects: list[str], tool: str, flags: str = "") -> str:
        self.writer.build(library, "link", objects, variables={"tool": tool, "flags": flags})
        return library


def describe_build(graph: BuildGraph, module: str) -> list[str]:
    """Adds every library to the graph, and returns their file names."""
    cxx, strict = os.environ.get("CXX", "c++"), is_on("TORCHSTAN_WERROR")
    flags = f"{CXX_FLAGS} {include(CSRC, '-I')} {'-Werror' * strict}"
    link_flags = os.environ.get("LDFLAGS", "")
    is_gcc = "Free Software" in subprocess.check_output([*shlex.split(cxx), "--version"], text=True)

    python = f"{include(pybind11.get_include())} {include(sysconfig.get_path('include'))}"
    binding = graph.compile("python", "python/module.cpp", cxx, f"{flags} -O2 -DNDEBUG {python}")
    libraries = [graph.link(module, [binding], cxx, f"-ldl {link_flags}")]

    instruction_sets = dict(INSTRUCTION_SETS)
    if is_on("TORCHSTAN_TEST_BACKENDS"):
        instruction_sets["avx512_emulated"] = EMULATED_AVX512
    exceptional = []
    if has_simd := os.environ.get("TORCHSTAN_SIMD") != "0":
        exceptional = graph.compile_families("exceptional", "cpu/family_exceptional.cpp", cxx, f"{flags} -O2")
    for name, target in instruction_sets.items() if has_simd else ():
        simd = f"{flags} {include(xsimd_directory())} {target}"
        objects = graph.compile_families(name, "cpu/family.cpp", cxx, f"{simd} {GCC_SCHEDULING * is_gcc}")
        objects.append(graph.compile(name, "cpu/backend.cpp", cxx, f"{simd} -fopenmp"))
        libraries.append(graph.link(f"lib{name}.so", objects + exceptional, cxx, f"-fopenmp {link_flags}"))

    def add_cuda(name: str, tool: str, compile_flags: str, linker_flags: str) -> None:
        objects = graph.compile_families(name, "cuda/family.cu", tool, compile_flags)
        objects.append(graph.compile(name, "cuda/backend.cu", tool, compile_flags))
        libraries.append(graph.link(f"lib{name}.so", objects, tool, linker_flags))

    if is_on("TORCHSTAN_TEST_BACKENDS") or not has_simd:
        add_cuda("cuda_on_host", cxx, f"{flags} -O1 -DTS_COLD_BUILD -x c++", link_flags)
    if nvcc := find_nvcc():
        targets = cuda_architectures()
        warnings = "-Werror all-warnings -Xcompiler -Werror" * strict
        add_cuda(
            "cuda",
            nvcc,
            f"{NVCC_FLAGS} {targets} {warnings} {include(CSRC, '-I')}",
            f"{targets} -cudart static",
        )
    return libraries


class NinjaBuild(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        module = Path(self.get_ext_fullpath("torchstan._C"))
        # A fixed directory, where pip would give a fresh one, keeps builds incremental.
        flavour = "strict" if is_on("TORCHSTAN_WERROR") else "plain"
        directory = ROOT / "build" / f"ninja-{sys.implementation.cache_tag}-{flavour}"
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / "build.ninja").open("w") as file:
            libraries = describe_build(BuildGraph(Writer(file)), module.name)
        jobs = os.environ.get("MAX_JOBS", str(os.cpu_count()))
        executable = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
        subprocess.run([executable, "-C", directory, "-j", jobs], check=True)

        module.parent.mkdir(parents=True, exist_ok=True)
        # Unlinking first spares a process that has the old library open, and drops backends now switched off.
        for stale in [module, *module.parent.glob("lib*.so")]:
            stale.unlink(missing_ok=True)
        for library in libraries:
            shutil.copy(directory / library, module.parent)


setup(ext_modules=[Extension("torchstan._C", sources=[])], cmdclass={"build_ext": NinjaBuild})
