"""The command as a user meets it."""

import contextlib
import os
import pty
import re
import shutil
import signal
import subprocess

import pytest
from composer import US, Composer
from support import (
    BUILD,
    DECODER,
    LIBRARY,
    PYTHON,
    ROOT,
    STANDIN,
    TRACES,
    clean_environment,
    kernalin,
)

ONE_LAUNCH = (BUILD / "hosts/routes", "linked", "legacy")


def test_run_records_reports_and_leaves_stdout_to_the_job(job):
    job.run(
        DECODER,
        "run",
        "--",
        "sh",
        "-c",
        f"echo mine; cd /; {ONE_LAUNCH[0]} linked legacy; exit 7",
        preload=None,
        status=7,
    )
    assert job.stdout == "mine\n"
    assert "Evidence    routes" in job.stderr
    assert len(job.files) == 1


def test_run_passes_signals_on_and_dies_as_the_job_did(job):
    script = job.script("""
        import cu, signal, sys, time
        cu.launch(cu.kernel())
        signal.signal(signal.SIGUSR1, lambda *_: print("passed on", flush=True))
        print("ready", flush=True)
        time.sleep(100)
    """)
    process = job.start(DECODER, "run", *script, preload=None)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "passed on\n"
    process.terminate()
    assert "killed" in job.finish(process, -signal.SIGTERM).stderr


def test_run_without_a_program_or_without_cuda(tmp_path):
    assert "cannot run" in kernalin("run", "no-such-program", cwd=tmp_path, status=127).stderr
    assert "did not use CUDA" in kernalin("run", "true", cwd=tmp_path).stderr


def test_a_bare_report_is_about_the_newest_run(job):
    for _ in range(3):
        newest = job.run(*ONE_LAUNCH).started[-1].pid
    screen = kernalin("report", cwd=job.folder).stdout
    assert f"pid {newest}," in screen
    assert "2 other runs" in " ".join(screen.split())
    assert len(job.report()["processes"]) == 3


def test_the_rank_is_recorded(job):
    assert job.run(*ONE_LAUNCH, RANK=3).process()["rank"] == 3


def test_the_first_screen_fits_however_much_is_wrong(tmp_path):
    job = Composer(file=b"/home/user/" + b"long" * 12 + b"\x1b[31m\xff.py")
    job.lost[3] = job.lost[4] = 1
    for _ in range(100):
        job.malloc(1, 0x1000, 1 << 20, host=900 * US)
        job.malloc(2, 0x2000, 1 << 20, host=900 * US, space=3)
        for line in range(3, 9):
            job.launch(line, count=80, name="\x07evil")
        job.free(9, 0x1000)
        job.free(9, 0x2000, space=3)
        job.step()
    path = job.write(tmp_path / "x")
    screen, everything = (kernalin("report", *more, path).stdout for more in ([], ["--all"]))
    assert len(screen.splitlines()) <= 24
    assert screen.splitlines()[-1] == f"Next        kernalin report --html report.html {path}"
    assert all(len(line) <= 100 for line in everything.splitlines()[:-1])
    assert all(letter.isprintable() for letter in everything.replace("\n", ""))
    assert everything.count("(warning, ") == 3


def test_progress_shows_on_a_terminal_only(tmp_path):
    job = Composer()
    job.launch(1, count=50_000)
    paths = [job.write(tmp_path / f"{n}", start=n + 1) for n in range(150)]
    assert kernalin("report", *paths).stderr == ""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [DECODER, "report", *paths], stdout=subprocess.DEVNULL, stderr=theirs
    ) as process:
        os.close(theirs)
        assert b"Reading traces" in os.read(ours, 100)
        process.kill()
    os.close(ours)


def test_dump_can_keep_to_the_end(job):
    job.run(*ONE_LAUNCH, STANDIN_NVML=0)
    heading, line, _cost = kernalin("dump", "--last", "2", job.traces).stdout.splitlines()
    assert heading == f"# {job.files[0]}"
    assert " launch.kernel " in line
    assert " result=1 " in line


@pytest.mark.parametrize(
    "arguments",
    [[], ["explain"], ["report", "--jsn"], ["dump", "--last"], ["dump", "--last", "x"], ["run"]],
)
def test_bad_usage_exits_with_2(arguments):
    done = kernalin(*arguments, status=2)
    assert done.stderr
    assert done.stdout == ""


def options_by_command():
    commands = re.findall(r"^  (\w+)  +[A-Z]", kernalin("--help").stdout, re.M)
    assert {"run", "report", "diff", "watch", "manual"} < set(commands)
    found = {}
    for command in commands:
        text = kernalin(command, "--help").stdout
        assert text.startswith(f"usage: kernalin {command}")
        assert re.search(f"^  .*kernalin {command}", text, re.M), "it has no example"
        assert max(map(len, text.splitlines())) <= 100
        found[command] = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M))
    return found


def test_help_the_manual_and_the_docs_have_every_option():
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=999n"]
    page = subprocess.run(
        groff, input=kernalin("manual").stdout, capture_output=True, text=True, check=True
    )
    assert page.stderr == ""
    docs = (ROOT / "docs/recording.md").read_text()
    for command, options in options_by_command().items():
        for word in (f"kernalin {command}", *options):
            assert (word in page.stdout, word in docs) == (True, True), word


def test_bash_completes_commands_and_options():
    def offered(*words):
        script = f"""{kernalin("completion", "bash").stdout}
            COMP_WORDS=(kernalin "$@"); COMP_CWORD=$#
            $(complete -p kernalin | sed 's/.*-F //; s/ .*//') kernalin "${{@: -1}}" "${{@: -2:1}}"
            echo "${{COMPREPLY[@]}}"
        """
        return set(subprocess.check_output(["bash", "-c", script, "-", *words], text=True).split())

    assert offered("w") == {"watch", "whatif"}
    for command, options in options_by_command().items():
        assert options <= offered(command, "--")


def test_the_version_and_the_librarys_path():
    (version,) = re.findall(r"^VERSION := (.*)", (ROOT / "Makefile").read_text(), re.M)
    assert kernalin("--version").stdout == f"kernalin {version}\n"
    assert LIBRARY.samefile(kernalin("path").stdout.strip())


@pytest.mark.parametrize("folder", ["with space", "with:colon"])
@pytest.mark.parametrize(("command", "status"), [("path", 2), ("run true", 2), ("doctor", 0)])
def test_a_library_that_cannot_be_preloaded_is_not_offered(job, folder, command, status):
    installed = job.folder / folder
    installed.mkdir()
    shutil.copy(LIBRARY, installed)
    done = job.run(shutil.copy(DECODER, installed), *command.split(), preload=None, status=status)
    assert "has a space or a colon; install it elsewhere" in " ".join(
        (done.stdout + done.stderr).split()
    )


@pytest.mark.parametrize(
    ("variables", "is_coloured"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_colour_is_for_a_terminal_that_wants_it(variables, is_coloured):
    trace = TRACES / "timed/leak.kernalin"
    ours, theirs = pty.openpty()
    environment = clean_environment() | {"TERM": "xterm"} | variables
    subprocess.run([DECODER, "report", trace], stdout=theirs, env=environment, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while piece := terminal.read(4096):
            shown += piece
    plain = re.sub(r"\x1b\[[\d;]*m", "", shown.decode()).replace("\r", "")
    assert (b"\x1b" in shown, plain) == (is_coloured, kernalin("report", trace).stdout)


@pytest.mark.parametrize(("taken", "health"), [(0, "ok"), (1, "limited")])
def test_the_doctor_tries_pytorch_and_cupti(tmp_path, with_cupti, taken, health):
    variables = with_cupti | {"STANDIN_CUPTI_TAKEN": taken, "KERNALIN_MODE": "timeline"}
    output = kernalin("doctor", "--python", PYTHON, cwd=tmp_path, **variables).stdout
    assert "ok       Settings          timeline mode" in output
    assert f"{health:<9}Timeline mode" in output
    assert "ok       CUDA driver       CUDA 13.0, 2 devices" in output
    assert "ok       PyTorch" in output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({}, "ok NVML samples memory, utilization, clocks, power, SM, tensor and DRAM activity"),
        ({"STANDIN_MIG": 1}, "DRAM activity; but no utilization on this MIG instance."),
        ({"STANDIN_GPM": 0}, "but no SM, tensor and DRAM activity, which needs a Hopper"),
    ],
)
def test_the_doctor_says_what_a_real_sample_held(machine, expected):
    output = kernalin("doctor", "--python", "no-such-python", **STANDIN, **machine).stdout
    assert expected in " ".join(output.split())


def test_the_doctor_names_each_fix(tmp_path):
    trouble = {"KERNALIN_DIR": "/dev/null/x", "KERNALIN_RING_SIZE": "1k", "STANDIN_NVML": 0}
    output = kernalin("doctor", "--python", "no-such-python", **STANDIN, **trouble).stdout
    for fix in ("Set KERNALIN_DIR", "Try 64M", "NVIDIA_DRIVER_CAPABILITIES", "--python"):
        assert fix in " ".join(output.split())
