"""Runs jobs under the recorder and reads their traces, as a user would."""

import contextlib
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("KERNALIN_BUILD", ROOT / "build")).resolve()
DEPS = Path(os.environ.get("KERNALIN_DEPS", ROOT / ".deps")).resolve()
LIBRARY = Path(os.environ.get("KERNALIN_LIBRARY", BUILD / "libkernalin.so")).resolve()
DECODER = Path(os.environ.get("KERNALIN_DECODER", BUILD / "kernalin")).resolve()
NOISE = BUILD / "hosts/libnoise.so"
HOSTS = ROOT / "test/hosts"
TRACES = ROOT / "samples/traces"
TORCH_VERSION = os.environ.get("KERNALIN_TORCH", "2.11.0")
RELEASE = tuple(map(int, TORCH_VERSION.split(".")[:2]))
PYTHON = os.environ.get("KERNALIN_PYTHON", sys.executable)
IS_ARM = os.uname().machine == "aarch64"
LOADER = "ld-linux-aarch64.so.1" if IS_ARM else "ld-linux-x86-64.so.2"
MIB = 1 << 20
GIB = 1 << 30
TIMEOUT = 300
PRELUDE = """
    import contextlib, ctypes, json, os, time, torch
    def mib(count):
        return torch.empty(int(count * (1 << 20)), dtype=torch.uint8, device="cuda")  # helper
"""
# Defines wrap(laps), which launches until a 4M ring has gone round that often.
WRAP = f"""
    import ctypes, glob, sys, time
    sys.path.append("{ROOT}/test")
    from support import chunks_of
    def wrap(laps, noise=ctypes.CDLL("{NOISE}").make_noise):
        while True:
            for _ in range(25):
                noise(2000)
                time.sleep(0.0005)
            with open(glob.glob("kernalin-traces/*")[0], "rb") as file:
                if any(0 < c[3] < 4 << 20 and c[2] >= laps * c[3] for c in chunks_of(file.read())):
                    return
"""

STANDIN = {"LD_LIBRARY_PATH": str(BUILD / "standin"), "PYTHONPATH": str(HOSTS)}
STANDIN_CUPTI = STANDIN | {
    "LD_LIBRARY_PATH": f"{BUILD}/standin:{BUILD}/standin/cupti",
    "STANDIN_TIMED": "1",
}
STANDIN_TORCH = {
    "LD_LIBRARY_PATH": f"{BUILD}/standin:{DEPS}/torch-{TORCH_VERSION}/stubs",
    "PYTHONPATH": f"{HOSTS}:{DEPS}/torch-{TORCH_VERSION}",
    "PYTHONWARNINGS": "ignore",
    # Compiling PyTorch afresh would take most of each test's time.
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": str(DEPS / "bytecode"),
    "STANDIN_HAS_EVERYTHING": "1",
    # Earlier releases cannot do without an algorithm from cuBLASLt, and the stand-in has none.
    "DISABLE_ADDMM_CUDA_LT": str(int(RELEASE < (2, 8))),
}


def clean_environment():
    launchers = ("RANK", "WORLD_SIZE", "MASTER_", "JOB_", "SLURM_", "OMPI_", "PMI", "KUBERNETES_")
    ours = ("KERNALIN_", "PYTORCH_", "LD_PRELOAD", "NO_COLOR", *launchers)
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def kernalin(*arguments, status=0, cwd=None, **variables):
    done = subprocess.run(
        [DECODER, *arguments],
        env=clean_environment() | {name: str(value) for name, value in variables.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert status is None or done.returncode == status, done.stderr
    return done


def report_on(*paths):
    return json.loads(kernalin("report", "--json", *paths).stdout)


def whatif(path, *options):
    return json.loads(kernalin("whatif", "--json", path, *options).stdout)


def events_of(path, *options):
    lines = kernalin("dump", "--json", *options, path).stdout.split("\n")
    return [json.loads(line) for line in lines if line]


def warnings_of(report):
    return [finding for finding in report["findings"] if finding["severity"] != "info"]


def findings_of(report, rule):
    return [finding for finding in report["findings"] if finding["rule"] == rule]


def ledger_at(path, when):
    (process,) = report_on(path, "--at", when)["processes"]
    return process["devices"][0]["ledger"]


def status_of(report, rule):
    return next(check["status"] for check in report["checks"] if check["rule"] == rule)


def line_with(path, marker):
    (number,) = (
        n for n, line in enumerate(Path(path).read_text().split("\n"), 1) if marker in line
    )
    return number


def chunks_of(data):
    """(offset, number, position, ring bytes, type, packed bytes) of each: docs/trace-format.md."""
    chunks, offset = [], -1
    # A running job's file may end partway through a chunk's 120-byte head.
    while 0 <= (offset := data.find(b"KLCHUNK\x1a", offset + 1)) <= len(data) - 120:
        number, position, ring, kind, packed = struct.unpack_from("<16x3Q48xH6xI", data, offset)
        chunks.append((offset, number, position, ring, kind, packed))
    return sorted(chunks, key=lambda chunk: chunk[1])


class Job:
    """One folder, and the traces of whatever is run in it."""

    def __init__(self, folder, environment=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.traces = self.folder / "kernalin-traces"
        self.environment = environment or {}
        self.started = []

    def start(self, *command, preload=LIBRARY, popen=None, **variables):
        variables = self.environment | {"LD_PRELOAD": preload or ""} | variables
        process = subprocess.Popen(
            command,
            env=clean_environment() | {name: str(value) for name, value in variables.items()},
            cwd=self.folder,
            text=True,
            errors="replace",
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | (popen or {}),
        )
        self.started.append(process)
        return process

    def finish(self, process, status=0):
        self.stdout, self.stderr = process.communicate(timeout=TIMEOUT)
        assert status is None or process.returncode == status, self.stderr
        return self

    def run(self, *command, status=0, **options):
        return self.finish(self.start(*command, **options), status)

    def script(self, source, name="job.py"):
        """Writes Python source, indented as it stands in a test, and gives the command for it."""
        self.source = self.folder / name
        self.source.write_text(textwrap.dedent(source))
        return PYTHON, self.source

    def python(self, source, *arguments, **options):
        return self.run(*self.script(source), *arguments, **options)

    def line(self, marker):
        return line_with(self.source, marker)

    @staticmethod
    def wait_for(condition):
        """The first true result. A trace that is just being created may fail to read."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with contextlib.suppress(AssertionError):
                if result := condition():
                    return result
            time.sleep(0.05)
        raise TimeoutError

    def stop(self):
        for process in self.started:
            if process.returncode is None:
                process.kill()
                process.communicate()

    @property
    def files(self):
        return sorted(self.traces.glob("*.kernalin"))

    def report(self):
        return report_on(self.traces, "--run", "all")

    def process(self):
        (process,) = self.report()["processes"]
        return process

    def events(self, kind=None, *options):
        return [e for e in events_of(self.traces, *options) if kind in (None, e["kind"])]


def assert_same_allocator_events(events, history):
    """`history` is PyTorch's own: [action, address, size, stream] each, up to its snapshot."""
    ours = [
        [e["op"], None if e["op"] == "oom" else e["address"], e["bytes"], e["stream"]]
        for e in events
        if e["kind"] == "allocator"
    ]
    assert history
    assert ours[: len(history)] == history
    assert {op for op, *_ in ours[len(history) :]} <= {
        "snapshot",
        "free_requested",
        "free_completed",
    }


def foreign_libraries(job, *names):
    """Source that defines take(name, mib), which allocates from a library of that file name."""
    for name in names:
        shutil.copy(BUILD / "hosts/libforeign.so", job.folder / name)
    return """
    def take(name, count):
        function = ctypes.CDLL("./" + name).take
        function.restype = ctypes.c_uint64
        return function(ctypes.c_size_t(count << 20))  # takes
"""


def assert_adds_up(ledger):
    parts = ("live", "rounding", "pending", "stranded", "reusable", "graph_pool")
    assert sum(ledger[f"{part}_bytes"] for part in parts) == ledger["reserved_bytes"]
    assert sum(library["bytes"] for library in ledger["libraries"]) == ledger["library_bytes"]
    parts = ("reserved", "library", "context", "remainder")
    assert sum(ledger[f"{part}_bytes"] for part in parts) == (
        ledger["process_bytes"] + ledger["unmapped_bytes"]
    )
    assert ledger["process_bytes"] + ledger["other_process_bytes"] == ledger["used_bytes"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_names_both_ranks(job, **variables):
    """Runs the sample in which one rank is starved and another stops early."""
    script = ROOT / "samples/ranks/uneven.py"
    options = ["--nproc-per-node=3", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job.run(PYTHON, "-m", "torch.distributed.run", *options, script, status=1, **variables)
    named = {
        finding["rule"]: (finding["ranks"], finding["metrics"]["cause"], finding["site"]["line"])
        for finding in warnings_of(report_on(job.traces))
        if finding["rule"] in ("hang", "straggler")
    }
    assert named == {
        "hang": ([2], "left-early", line_with(script, "optimizer.step()")),
        "straggler": ([1], "host-starvation", line_with(script, "# loads")),
    }
