"""Files that Kernalin does not read are named, by every command and whatever they are called."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import sqlite3
import struct
import tarfile
import zipfile

import pytest
from support import TRACES, kernalin

TRACE = TRACES / "timed/oom.kernalin"
NCCL = {"version": "2.10", "pg_config": {}, "pg_status": {}, "entries": []}
JAX = {"traceEvents": [
    {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/device:GPU:0"}},
    {"ph": "X", "pid": 1, "tid": 13, "ts": 1.5, "dur": 2.0, "name": "loop_add_fusion"},
]}  # fmt: skip


def database(table):
    connection = sqlite3.connect(":memory:")
    connection.execute(f"CREATE TABLE {table} (id INTEGER)")
    return connection.serialize()


def zipped(name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.write(TRACE, name)
    return packed.getvalue()


def tarred():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(TRACE, "traces/a.kernalin")
    return packed.getvalue()


def safetensors(length):
    return struct.pack("<Q", length) + b'{"weight":{"dtype":"F32"}}'.ljust(length) + bytes(64)


FILES = {
    "nsys-rep": (b"NVIDIA Tegra Profiler Report 2025@3@1@90v0.\n", "an Nsight Systems report"),
    "qdstrm": (b"U3w[END]NVIDIA Nsight Systems Stream 2025.3.1.0!", "an Nsight Systems capture"),
    "ncu-rep": (b"NVR\0\2\0\0\0\x08\x07", "an Nsight Compute report"),
    "nsys sqlite": (database("StringIds"), "SQLite export of Nsight Systems"),
    "other sqlite": (database("users"), "an SQLite database"),
    "jax json": (gzip.compress(json.dumps(JAX).encode()), "a JAX or TensorFlow profile"),
    "xplane": (b"\n\x7b\x12\x09/host:CPU", "a JAX or TensorFlow profile"),
    "nccl pickle": (pickle.dumps(NCCL, 2), "an NCCL flight recorder dump"),
    "nccl json": (json.dumps(NCCL).encode(), "an NCCL flight recorder dump"),
    "torch.save": (zipped("model/data.pkl"), "a model checkpoint"),
    "old torch.save": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "a model checkpoint"),
    "safetensors": (safetensors(64), "a model checkpoint (safetensors)"),
    "safetensors that starts like JSON": (safetensors(ord("{")), "(safetensors)"),
    "safetensors that starts like a pickle": (safetensors(0x280), "(safetensors)"),
    "gguf": (b"GGUF\3\0\0\0", "a model checkpoint (GGUF)"),
    "zip": (zipped("a.kernalin"), "a zip archive; unpack it with `unzip`"),
    "tar": (tarred(), "a tar archive; unpack it with `tar -xf`"),
    "tgz": (gzip.compress(tarred()), "a tar archive"),
    "xz": (lzma.compress(b"{}"), "`unxz`"),
    "bz2": (bz2.compress(b"{}"), "`bunzip2`"),
    "gz.gz": (gzip.compress(gzip.compress(b"{}")), "gzipped twice"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "`git lfs pull`"),
}


@pytest.mark.parametrize("kind", FILES)
def test_the_file_is_named_and_so_is_the_way_on(tmp_path, kind):
    content, words = FILES[kind]
    (tmp_path / "file").write_bytes(content)
    done = kernalin("report", tmp_path / "file", status=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert words in done.stderr
    assert "`" in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        "dump", "whatif", "diff FILE", "watch --once", "report --html=OUT",
        *(f"export -o OUT --format={name}" for name in ("perfetto", "pprof", "snapshot", "tables")),
    ],
)  # fmt: skip
def test_every_command_names_it(tmp_path, command):
    (tmp_path / "FILE").write_bytes(FILES["nsys-rep"][0])
    assert "Nsight Systems" in kernalin(*command.split(), "FILE", cwd=tmp_path, status=2).stderr


def test_another_profilers_folder_is_named(tmp_path):
    (folder := tmp_path / "plugins/profile/2026_01_01").mkdir(parents=True)
    (folder / "host.xplane.pb").write_bytes(FILES["xplane"][0])
    assert "host.xplane.pb is a JAX" in kernalin("report", tmp_path, status=2).stderr


@pytest.mark.parametrize("command", ["report", "watch"])
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path, command):
    os.mkfifo(tmp_path / "pipe")
    assert str(tmp_path / "pipe") in kernalin(command, tmp_path / "pipe", status=2).stderr
