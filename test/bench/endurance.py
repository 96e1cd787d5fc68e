"""Many kills, very many events, and what a process pays for a recorder that it never uses."""

import json
import os
import random
import shutil
import statistics
import struct
import subprocess
import time
from pathlib import Path

from damage import Sweep, killed_trace, places_of
from measure import BUILD, recording
from support import STANDIN

KILLS = 1000
THREADS = 3
BAD_PLACES = 1500
EVENTS = 1_000_000_000


def calls_in(traces):
    """The numbers of each thread's launches, among the trace's last events."""
    text = subprocess.check_output(
        [BUILD / "kernalin", "dump", "--last", "3000", traces], text=True
    )
    numbers = [[] for _ in range(THREADS)]
    for line in text.splitlines():
        if " launch.kernel " in line and " unfinished " not in line:
            fields = dict(word.split("=", 1) for word in line.split() if "=" in word)
            numbers[int(fields["stream"], 16) // 16 - 1].append(int(fields["grid"].split(",")[0]))
    return numbers


def kill_once(folder, wait_seconds):
    """Whether it wrapped, whether it dropped calls, and whether what it holds is wrong."""
    environment = {**os.environ, **STANDIN, **recording(folder / "traces", KERNALIN_RING_SIZE="4M")}
    command = [BUILD / "hosts/busy", folder / "returned", str(THREADS), "noisy"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(wait_seconds)
        process.kill()
    report = subprocess.check_output([BUILD / "kernalin", "report", "--json", folder / "traces"])
    (trace,) = json.loads(report)["processes"]
    returned = struct.unpack_from(f"{THREADS}Q", (folder / "returned").read_bytes())
    is_wrong = trace["losses"]["unreadable_chunks"] > 0
    for last, numbers in zip(returned, calls_in(folder / "traces"), strict=True):
        launched = [n for n in range(numbers[0], last + 2) if n % 50] if numbers else []
        # One more call may have returned without its number having been stored.
        whole = (launched, [n for n in launched if n <= last])
        is_wrong |= (
            not set(numbers) <= set(launched) if trace["lost_events"] else numbers not in whole
        )
    shutil.rmtree(folder / "traces")
    return trace["wrapped"], trace["lost_events"] > 0, is_wrong


def kills(folder):
    draw = random.Random(0)
    results = [kill_once(folder, draw.uniform(0.2, 0.8)) for _ in range(KILLS)]
    wrapped, dropped, wrong = map(sum, zip(*results, strict=True))
    print(f"{KILLS} kills: {wrapped} after a wrap, {dropped} with counted drops, {wrong} wrong")


def long_run(folder):
    rate = 5_000_000
    command = [BUILD / "hosts/launch_cost", "paced", str(rate), str(EVENTS // rate)]
    environment = {**os.environ, **STANDIN, **recording(folder), "STANDIN_EVENTS": "1"}
    rows = []
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            time.sleep(20)
            status = Path(f"/proc/{process.pid}/status").read_text()
            if "VmRSS:" in status:
                kib = int(status.partition("VmRSS:")[2].split()[0])
                descriptors = len(list(Path(f"/proc/{process.pid}/fd").iterdir()))
                disk = sum(file.stat().st_size for file in folder.iterdir())
                rows.append(f"{kib / 1024:.1f}/{descriptors}/{disk / (1 << 20):.0f}")
    report = subprocess.check_output([BUILD / "kernalin", "report", "--json", folder])
    print(f"{EVENTS:,} launches, lost {json.loads(report)['processes'][0]['lost_events']}")
    print("  resident MiB/descriptors/disk MiB, every 20 s:", *rows)


def start_up(folder):
    def microseconds(environment):
        start = time.perf_counter()
        os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
        return (time.perf_counter() - start) * 1e6

    added = [microseconds(recording(folder)) - microseconds({}) for _ in range(2000)]
    print(f"start-up of a process without CUDA: {statistics.median(added):.0f} us more")


def bad_bytes(folder):
    sweep, draw = Sweep(killed_trace(folder), folder / "damaged"), random.Random(0)
    for kind, offsets in places_of(sweep.data).items():
        tried = draw.sample(offsets, min(len(offsets), BAD_PLACES))
        faults = {at: sweep.fault_at(at, draw.randrange(1, 256)) for at in tried}
        wrong = {at: fault for at, fault in faults.items() if fault}
        print(f"one bad byte in {kind}: {len(faults)} places, {len(wrong)} wrong", wrong or "")
