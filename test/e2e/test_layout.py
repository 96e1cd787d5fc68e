"""The source tree: which folder may include which, and how large a folder may be."""

import re

from support import ROOT

SOURCES = sorted(
    path.relative_to(ROOT)
    for top in ("injector", "libkernalin", "decoder")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".c", ".h", ".def", ".S", ".inc")
)
MOST_C_FILES = 20

# Each folder, and the others whose headers it may include. What those may include, it may too.
INCLUDES = {
    "libkernalin/format": [],
    "libkernalin": ["libkernalin/format", "libkernalin/ring", "libkernalin/stacks"],
    "libkernalin/ring": ["libkernalin"],
    "libkernalin/stacks": ["libkernalin"],
    "libkernalin/sampling": ["libkernalin"],
    "libkernalin/sampling/nvml": ["libkernalin/sampling"],
    "libkernalin/sampling/timing": ["libkernalin/sampling/nvml"],
    "libkernalin/sampling/timeline": ["libkernalin/sampling/timing"],
    "libkernalin/sampling/counters": ["libkernalin/sampling/timeline"],
    "libkernalin/sampling/unwind": ["libkernalin/sampling/stalls"],
    "libkernalin/sampling/progress": ["libkernalin/sampling"],
    "libkernalin/sampling/stalls": ["libkernalin/sampling"],
    "injector": ["libkernalin/sampling/counters", "libkernalin/sampling/progress"],
    "injector/nccl": ["injector"],
    "injector/cupti": ["injector"],
    "injector/nvtx": ["injector"],
    "injector/cudnn": ["injector"],
    "injector/settings": ["injector"],
    "injector/torch": ["injector/cudnn", "injector/settings", "injector/torch/windows"],
    "injector/torch/windows": ["injector/torch"],
    "injector/cuda": ["injector/cupti", "injector/nccl", "injector/nvtx", "injector/torch"],
    "decoder/base": ["libkernalin/format"],
    "decoder/frameworks": ["decoder/base"],
    "decoder/read": ["decoder/frameworks"],
    "decoder/read/ring": ["decoder/read"],
    "decoder/read/snapshot": ["decoder/read"],
    "decoder/read/kineto": ["decoder/read"],
    "decoder/model/stacks": ["decoder/read"],
    "decoder/model/phases": ["decoder/model/stacks"],
    "decoder/model/run": ["decoder/model/phases"],
    "decoder/model/memory": ["decoder/model/run"],
    "decoder/model/time": ["decoder/model/run"],
    "decoder/model/kernels": ["decoder/model/memory", "decoder/model/time"],
    "decoder/model": ["decoder/model/kernels"],
    "decoder/replay": ["decoder/model/memory"],
    "decoder/replay/changes": ["decoder/replay"],
    "decoder/findings": ["decoder/model/kernels", "decoder/replay/changes"],
    "decoder/findings/memory": ["decoder/findings"],
    "decoder/findings/time": ["decoder/findings/memory"],
    "decoder/findings/kernels": ["decoder/findings/time"],
    "decoder/findings/compute": ["decoder/findings/kernels"],
    "decoder/findings/summary": ["decoder/findings/compute", "decoder/model"],
    "decoder/findings/ranks": ["decoder/findings/summary"],
    "decoder/findings/endings": ["decoder/findings/ranks"],
    "decoder/findings/report": ["decoder/findings/endings"],
    "decoder/render": ["decoder/findings/report"],
    "decoder/render/encode": ["decoder/read"],
    "decoder/render/text": ["decoder/render"],
    "decoder/render/json": ["decoder/render"],
    "decoder/render/html": ["decoder/render/text", "decoder/render/json"],
    "decoder/render/export": ["decoder/render/encode", "decoder/render"],
    "decoder/cli": ["decoder/render/html", "decoder/render/export"],
}

# The few files that tie a folder's parts together, and what else each may include.
EXCEPTIONS = {
    "decoder/read/trace.c": r"decoder/read/(ring/ring|snapshot/snapshot|kineto/profile)\.h",
    "decoder/cli/doctor_gpu.c": r"libkernalin/sampling/nvml/nvml\.h",
    "libkernalin/session.c": r"libkernalin/sampling/.*",
    "libkernalin/budget.c": r"libkernalin/sampling/timeline/timeline\.h",
    "libkernalin/ring/compressor.c": r"libkernalin/sampling/\w+/(timeline|watcher)\.h",
    "libkernalin/sampling/stalls/": r"libkernalin/sampling/unwind/native_sample\.h",
    "injector/nccl/calls.c": r"injector/cuda/(abi|driver)\.h",
    "injector/torch/events.c": r"injector/cuda/capture\.h",
    "decoder/render/encode/": r"decoder/render/safe_text\.h",
}

# Working state, which only the files beside it may include.
PRIVATE = r"decoder/model/(builder|apply_\w+|time/(timeline_state|flush|idle_causes|graph\w+))\.h"


def folder_of(path):
    return str(path).rpartition("/")[0]


def reachable_from(folder):
    found, waiting = set(), [folder]
    while waiting:
        if (next_folder := waiting.pop()) not in found:
            found.add(next_folder)
            waiting += INCLUDES[next_folder]
    return found


def may_include(source, header):
    if re.fullmatch(PRIVATE, header):
        return folder_of(header) == folder_of(source)
    return folder_of(header) in reachable_from(folder_of(source)) or any(
        str(source).startswith(start) and re.fullmatch(pattern, header)
        for start, pattern in EXCEPTIONS.items()
    )


def test_every_folder_has_its_place_in_the_tree():
    assert {folder_of(source) for source in SOURCES} == set(INCLUDES)


def test_every_file_includes_only_what_its_folder_may():
    forbidden = [
        f"{source}: {header}"
        for source in SOURCES
        for header in re.findall(r'#\s*include "(.*)"', (ROOT / source).read_text())
        if not may_include(source, header)
    ]
    assert not forbidden


def test_no_folder_is_too_large():
    sizes = {folder: len(list((ROOT / folder).glob("*.c"))) for folder in INCLUDES}
    assert not {folder: size for folder, size in sizes.items() if size > MOST_C_FILES}


def test_only_the_readers_know_which_kind_of_file_it_is():
    asks = re.compile(r'(->|\.)reader(_state)?\b|kl_\w+_reader\b|"(profile|snapshot|trace)"\)')
    above = [s for s in SOURCES if s.parts[0] == "decoder" and s.parts[1] != "read"]
    assert above
    assert not [str(source) for source in above if asks.search((ROOT / source).read_text())]
