"""--ignore and .kernalinignore."""

import json

import pytest
from busy_jobs import FLOAT32, FP32_GEMM, busy, matmul, stream, use
from support import TRACES, kernalin

FP32, CHAIN = "tensor-cores-unused", "unfused-kernels"


def faulty(job):
    matmul(job, 10, n=1024, share=0.05, kernel=FP32_GEMM, dtype=FLOAT32)
    with job.inside(("transformers/models/gpt2/modeling.py", "forward", 77)):
        for number in range(4):
            stream(job, 12, f"Functor{number}")


@pytest.fixture
def trace(tmp_path):
    """Of code in tmp_path/code/src, and read from tmp_path/elsewhere."""

    def before(job):
        job.file = str(tmp_path / "code/src/train.py")
        use(job)

    for folder in ("code/src", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    return busy(faulty, before).write(tmp_path / "job", status=0)


def run(trace, *options, **more):
    return kernalin(*options, trace, cwd=trace.parent / "elsewhere", **more)


def silenced(trace, *options, **more):
    report = json.loads(run(trace, "report", "--json", *options, **more).stdout)
    assert len(report["findings"] + report["silenced"]) == 2
    return [finding["rule"] for finding in report["silenced"]]


@pytest.mark.parametrize(
    ("place", "matches"),
    [
        ("", True),
        (":train.py", True),
        (":./src/train.py:12", True),
        (":transformers/.../modeling.py:77", True),
        (":rain.py", False),
        (":other/train.py", False),
        (":train.py:10", False),
    ],
)
def test_a_rule_a_file_and_a_line(trace, place, matches):
    assert silenced(trace, f"--ignore={CHAIN}{place}") == [CHAIN] * matches


@pytest.mark.parametrize("folder", ["code/src", "code", "elsewhere"])
def test_the_file_is_found_beside_the_code_above_it_and_here(trace, folder):
    (trace.parent / folder / ".kernalinignore").write_text(f"{FP32}\n")
    assert silenced(trace) == [FP32]


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{FP32}:train.py:10\r\n",
        f"# ours\r{FP32}\r",
        f"\n  {FP32.upper()} : train.py : 10   # needs FP32\n\n",
        f'"{FP32.replace("-", "_")}:src\\train.py"',
    ],
)
def test_a_file_as_people_save_it(trace, text):
    (trace.parent / "code/.kernalinignore").write_bytes(text.encode())
    assert silenced(trace) == [FP32]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"leak\nunfused-kernel\n", 'ignore:2: "unfused-kernel" is not a rule'),
        (b"leak:train.py:ten", 'ignore:1: "ten" is not a line'),
        (b"leak:", "the file's name is missing"),
        ("leak".encode("utf-16"), "save it as UTF-8"),
        (b"#" * (2 << 20), "over 1 MiB"),
    ],
    ids=["rule", "line", "file", "utf-16", "large"],
)
def test_a_mistake_is_named_and_the_report_still_printed(trace, data, complaint):
    (trace.parent / "elsewhere/.kernalinignore").write_bytes(data)
    done = run(trace, "report", status=2)
    assert complaint in done.stderr
    assert "Do this" in done.stdout


@pytest.mark.parametrize("command", ["report", "diff", "watch"])
def test_a_misspelt_option_names_the_nearest_rule(trace, command):
    assert CHAIN in run(trace, command, "--ignore=unfused", status=2).stderr


def test_gates_honour_it_and_the_report_counts_it(trace, tmp_path):
    both = [f"--ignore={FP32}", f"--ignore={CHAIN}"]
    run(trace, "report", "--fail-on=warning", both[0], status=1)
    text = run(trace, "report", "--fail-on=warning", f"--fail-on={FP32}", *both).stdout
    assert text.startswith("Nothing else worth fixing.\n")
    assert "Silenced    2 findings: " in text
    sound = busy(lambda job: matmul(job, 10)).write(tmp_path / "sound")
    run(trace, "diff", "--fail-on=warning", sound, status=1)
    assert "Silenced" in run(trace, "diff", "--fail-on=warning", *both, sound).stdout


def test_what_ended_a_job_cannot_be_silenced():
    kernalin("report", "--ignore=oom", "--fail-on=oom", TRACES / "timed/oom.kernalin", status=1)
