"""Builds the NVIDIA libraries that a PyTorch wheel needs, as stand-ins.

usage: stub_libraries.py TORCH_LIB_FOLDER HEADERS_FOLDER OUTPUT_FOLDER

libcudart is runtime.c, and cuBLAS's matmuls are cublas.c. Every other function that the wheel
imports from NVIDIA returns 0.
HEADERS_FOLDER holds cuda12/ and cuda13/, as scripts/setup.sh lays them out. CROSS_COMPILE is the
prefix of the tools for another architecture.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

CROSS = os.environ.get("CROSS_COMPILE", "")
NVIDIA = re.compile(r"lib(cu|nccl|nv)")
DRIVER = ("libcuda.so.1", "libnvidia-ml.so.1")
SOURCES = {"libcudart": "runtime.c", "libcublas": "cublas.c", "libcublasLt": "cublas.c"}
NVIDIA_SYMBOL = re.compile(r"(cu|nccl|nv|pnccl|_Z\d+(nv|nccl))")


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def imports_of(libraries):
    """Maps each missing library to its symbols and their versions."""
    wanted = defaultdict(dict)
    unversioned = set()
    for library in libraries:
        headers = output_of(f"{CROSS}objdump", "-p", library)
        for name in re.findall(r"NEEDED\s+(\S+)", headers):
            if NVIDIA.match(name) and name not in DRIVER and not (library.parent / name).exists():
                wanted[name] = wanted[name]
        owner = {}
        for name, block in re.findall(r"required from (\S+):\n((?:    .*\n)+)", headers):
            owner.update({line.split()[-1]: name for line in block.splitlines()})
        for line in output_of(f"{CROSS}nm", "-D", "--undefined-only", library).splitlines():
            symbol, _, version = line.split()[-1].partition("@")
            if owner.get(version) in wanted:
                wanted[owner[version]][symbol] = version
            elif not version and NVIDIA_SYMBOL.match(symbol):
                unversioned.add(symbol)
    return wanted, unversioned


def build(folder, name, symbols, extra):
    source = folder / f"{name}.c"
    source.write_text(
        "".join(f"__attribute__((weak)) long {s}(void) {{ return 0; }}\n" for s in symbols) + "\n"
    )
    by_version = defaultdict(list)
    for symbol, version in symbols.items():
        by_version[version].append(symbol)
    script = folder / f"{name}.map"
    script.write_text(
        "".join(f"{v} {{ {'; '.join(s)}; }};\n" for v, s in by_version.items() if v)
        or "{ global: *; };\n"
    )
    flags = ["-shared", "-fPIC", "-O1", "-w", f"-Wl,-soname,{name},--version-script,{script}"]
    subprocess.run([f"{CROSS}gcc", *flags, "-o", folder / name, source, *extra], check=True)


def main(torch_lib, headers, folder):
    folder.mkdir(parents=True, exist_ok=True)
    wanted, unversioned = imports_of(sorted(torch_lib.glob("*.so")))
    for name, symbols in wanted.items():
        extra = []
        if source := SOURCES.get(name.partition(".")[0]):
            include = headers / f"cuda{name.rpartition('.')[2]}"
            extra = [Path(__file__).with_name(source), "-std=gnu11", f"-I{include}", "-ldl"]
        elif name.startswith("libnccl"):
            symbols.update({s: "" for s in unversioned if not re.match("cu(?!File)[A-Z]", s)})
        build(folder, name, symbols, extra)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
