"""Builds the wheel with `make install`. It holds the command, the library and no Python at all.

KERNALIN_STAGE names a tree that is built already, and KERNALIN_PLATFORM what that runs on.
"""

import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINE = platform.machine()


class MakeHook(BuildHookInterface[Any]):
    scratch: tempfile.TemporaryDirectory[str]

    def build(self, folder: Path) -> Path:
        libraries = folder / "libraries"
        subprocess.run(
            ["bash", "scripts/setup.sh", "private", libraries], cwd=self.root, check=True
        )
        settings = {
            "BUILD": folder / "build",
            "DESTDIR": folder / "stage",
            "PREFIX": "",
            "CPPFLAGS": f"-isystem {libraries}/usr/include {os.environ.get('CPPFLAGS', '')}",
            "LDFLAGS": f"-L{libraries}/usr/lib/{MACHINE}-linux-gnu {os.environ.get('LDFLAGS', '')}",
        }
        words = [f"{name}={value}" for name, value in settings.items()]
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        subprocess.run(["make", "-s", jobs, "install", *words], cwd=self.root, check=True)
        return folder / "stage"

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform.system() != "Linux" or MACHINE not in ("x86_64", "aarch64"):
            raise OSError("Kernalin runs only on Linux, on x86-64 or aarch64")
        self.scratch = tempfile.TemporaryDirectory()
        stage = Path(os.environ.get("KERNALIN_STAGE") or self.build(Path(self.scratch.name)))
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + os.environ.get("KERNALIN_PLATFORM", f"linux_{MACHINE}")
        build_data["shared_scripts"] = {str(stage / "bin/kernalin"): "kernalin"}
        # File by file: a folder would go through Hatch's selection, which here takes nothing.
        files = [path for name in ("lib", "share") for path in (stage / name).rglob("*")]
        build_data["shared_data"] = {
            str(path): str(path.relative_to(stage)) for path in files if path.is_file()
        }

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
