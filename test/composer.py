"""Writes a trace by hand, from docs/trace-format.md, so that rules can be tried on exact timings.

The events go in the staging area, as if the job had been killed before anything was compressed.
One tick is one nanosecond. A simple GPU is simulated, for the waits and the counter samples.
"""

import struct

US, MS = 1000, 1_000_000
LAUNCH, GRAPH, SYNC, DRIVER_ALLOC, DRIVER_FREE, ALLOCATOR, CONTROL, MARK, SAMPLE = (
    1,
    2,
    5,
    6,
    7,
    8,
    9,
    10,
    13,
)
UNKNOWN = MASK = (1 << 64) - 1
BLOCK_DATA = 4032
SAMPLE_PERIOD = 200 * MS


def mix(state, value):
    product = (state ^ value ^ 0x243F6A8885A308D3) * 0x9E3779B97F4A7C15
    return (product & MASK) ^ (product >> 64)


def checksum(data):
    state = mix(mix(0, 0), len(data))
    for (word,) in struct.iter_unpack("<Q", data + bytes(8 - len(data) % 8)):
        state = mix(state, word)
    return state


def blocks_of(thread, pieces):
    contents = [b""]
    for piece in pieces:
        if len(contents[-1]) + len(piece) > BLOCK_DATA:
            contents.append(b"")
        contents[-1] += piece
    return [
        struct.pack("<IIQI44x", 2, thread, 1, len(c)) + c.ljust(BLOCK_DATA, b"\0") for c in contents
    ]


class Composer:
    def __init__(self, counters="activity", file="/home/user/train.py"):
        self.counters = counters
        self.file = file
        self.names, self.records = {}, []
        self.now = self.gpu_free_at = self.sampled_at = 1
        self.queued = self.sampled_busy = self.sequence = self.allocator_sequence = 0
        self.lost = [0] * 16

    def name(self, kind, payload):
        return self.names.setdefault((kind, payload), len(self.names) + 1)

    def string(self, text):
        data = text if isinstance(text, bytes) else text.encode()
        return self.name(1, struct.pack("<HH", 0, len(data)) + data)

    def stack(self, line):
        return self.name(
            2, struct.pack("<4I", 0, self.string(self.file), self.string("main"), line)
        )

    def record(self, kind, op, fields, line=0, duration=0, flags=0, sequence=0, result=0):
        self.now += 1
        head = (kind, op, flags, len(fields), result, 0, self.now, duration)
        stack = self.stack(line) if line else 0
        self.records.append(
            struct.pack(f"<4BHBxQQII{len(fields)}Q", *head, stack, sequence, *fields)
        )

    def spend(self, ns):
        end = self.now + ns
        while self.counters and self.sampled_at + SAMPLE_PERIOD <= end:
            self.sampled_at += SAMPLE_PERIOD
            self.now = max(self.now, self.sampled_at)
            busy = self.queued - max(0, self.gpu_free_at - self.now)
            fields = [UNKNOWN] * 13
            share = 10000 * (busy - self.sampled_busy) // SAMPLE_PERIOD
            fields[9 if self.counters == "activity" else 3] = share
            self.sampled_busy = busy
            self.record(SAMPLE, 0, fields, duration=SAMPLE_PERIOD)
        self.now = max(self.now, end)

    def call(self, kind, op, fields, line, duration, **more):
        self.spend(duration)
        self.record(kind, op, fields, line, duration, **more)

    def launch(self, line, count=1, gpu=2 * US, host=20 * US, blocks=1, name="small"):
        kernel = self.name(5, struct.pack("<I3i", self.string(name), 16, 0, 0))
        shape = (1 << 32) | (1 << 48)
        for _ in range(count):
            self.spend(host - 4 * US)
            self.call(LAUNCH, 0, [0, kernel, blocks | shape, 128 | shape], line, 4 * US)
            self.gpu_free_at = max(self.gpu_free_at, self.now) + gpu
            self.queued += gpu

    def large_launch(self, line, gpu):
        self.launch(line, gpu=gpu, blocks=50000, name="large")

    def backlog(self):
        return max(0, self.gpu_free_at - self.now)

    def sync(self, line=99):
        self.call(SYNC, 0, [0, 0], line, self.backlog() + 5 * US)

    def step(self):
        self.record(MARK, 0, [0, self.string("SGD.step")], 98, flags=8)

    def malloc(self, line, address, size, host=200 * US, space=0):
        self.sequence += 1
        self.call(DRIVER_ALLOC, space, [0, address, size, 0, 0], line, host, sequence=self.sequence)

    def free(self, line, address, host=200 * US, space=0):
        self.sequence += 1
        waited = self.backlog() if space == 0 else 0
        self.call(
            DRIVER_FREE, space, [0, address, 0, 0, 0], line, waited + host, sequence=self.sequence
        )

    def allocator(self, op, address, size, line=0):
        self.allocator_sequence += 1
        self.record(
            ALLOCATOR, op, [0, address, size, size, 0], line, sequence=self.allocator_sequence
        )

    def write(self, path, version=1):
        entries = [
            struct.pack("<HHI", kind, len(payload), id) + payload + bytes(-len(payload) % 8)
            for (kind, payload), id in self.names.items()
        ]
        blocks = blocks_of(0, entries) + blocks_of(7, self.records)
        assert len(blocks) <= 2048
        identity = struct.pack("<8sIIQQ24xIi", b"KERNALIN", version, 0, 1, 64 << 20, 4242, -1)
        identity = identity.ljust(208, b"\0") + b"composed".ljust(64, b"\0")
        header = identity + struct.pack("<QIIQQ", checksum(identity), 0, len(blocks), 0, 0)
        header += struct.pack("<3Q24x16Q", self.now, self.now, 0, *self.lost)
        path.write_bytes(header.ljust(8192, b"\0") + b"".join(blocks))
        return path
