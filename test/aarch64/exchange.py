"""Shows that traces read the same on both architectures.

exchange.py write FOLDER: records two jobs, and saves what is read in them and in the samples
exchange.py check FOLDER: on the other kind of machine, reads them all again
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from support import STANDIN, TRACES, Job, events_of, report_on

SOURCE = """
    import os, sys, cu
    kernel = cu.kernel()
    for size in range(1, 3000):
        address = cu.alloc(size)
        cu.launch(kernel)
        cu.cuMemFree_v2(address)
    os.kill(os.getpid(), int(sys.argv[1]))
"""
ENDINGS = {"exited": 0, "killed": 9}


def read_all(folder):
    """Native frames are left out, since each machine has only its own binaries to name them by."""
    found = {}
    for name in ENDINGS:
        events = events_of(folder / f"{name}.kernalin")
        assert sum(event["kind"] == "launch" for event in events) == 2999
        found[name] = [
            event | {"native_stack": None} for event in events if event["kind"] != "context"
        ]
    for path in sorted(TRACES.glob("*.kernalin*")):
        found[path.name] = report_on(path)
    return found


def write(folder):
    folder.mkdir()
    for name, signal in ENDINGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            job = Job(scratch, STANDIN).python(SOURCE, str(signal), status=-signal)
            shutil.copy(*job.files, folder / f"{name}.kernalin")
    (folder / "read.json").write_text(json.dumps(read_all(folder)))


def check(folder):
    theirs, ours = json.loads((folder / "read.json").read_text()), read_all(folder)
    different = [name for name in theirs if theirs[name] != ours[name]]
    assert not different, different
    print(f"exchange: {len(theirs)} traces read here as on {folder.name}")


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
