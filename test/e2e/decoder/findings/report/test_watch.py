"""Following running jobs: on a screen, in a textfile, and from a real Prometheus server."""

import contextlib
import json
import os
import pty
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
from composer import MS, RANGE
from support import DECODER, DEPS, MIB, PRELUDE, ROOT, TRACES, Job, free_port, kernalin
from whole_runs import compiling, server

PROGRAMS = DEPS / "programs/usr/bin"
HOSTILE = 'a "job" \\ with\na break'
LAUNCHING = """
    import cu, time
    cu.use_device()
    cu.alloc(64 << 20)
    kernel = cu.kernel()
    print(flush=True)
    while True:
        cu.launch(kernel)
        time.sleep(0.001)
"""


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def series_of(text):
    """By name, each series' labels and value."""
    found = {}
    for name, labels, value in re.findall(r"^(\w+)\{(.*)\} (\S+)$", text, re.M):
        found.setdefault(name, []).append((labels, float(value)))
    return found


def metrics_of(*paths):
    return series_of(kernalin("watch", "--once", "--textfile", "-", *paths).stdout)


def start_ranks(job, count, name="j"):
    script = job.script(LAUNCHING)
    ranks = [job.start(*script, RANK=n, WORLD_SIZE=count, KERNALIN_JOB=name) for n in range(count)]
    for rank in ranks:
        rank.stdout.readline()
    return ranks


def start_watch(job, *options):
    watch = job.start(DECODER, "watch", "--interval=0.1", "--listen=0", *options, preload=None)
    return watch.stderr.readline().split()[-1]


def test_silent_clients_hold_nobody_up(job):
    """Nothing drops them for their silence, so a server that waited for one would never answer."""
    url = start_watch(job, TRACES / "timed/oom.kernalin")
    address = ("127.0.0.1", urllib.parse.urlparse(url).port)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(address)) for _ in range(200)]
        clients[-1].sendall(b"GET /metrics HT")
        assert "kernalin_running" in fetch(url)
        clients[-1].sendall(b"TP/1.1\r\n\r\n")
        assert b"kernalin_running" in clients[-1].makefile("rb").read()


def test_a_live_leak_on_the_screen_and_in_the_metrics(torch_job):
    source = """
    weights = torch.ones(8, device="cuda", requires_grad=True)
    optimizer, kept = torch.optim.SGD([weights], lr=0.1), []
    for _ in range(300):
        kept.append(mib(4))
        weights.sum().backward()
        optimizer.step()
        time.sleep(0.005)
    print(flush=True)
    time.sleep(100)
    """
    torch_job.start(*torch_job.script(PRELUDE + source)).stdout.readline()
    torch_job.wait_for(lambda: metrics_of(torch_job.traces)["kernalin_steps_total"][0][1] == 300)
    metrics = metrics_of(torch_job.traces)
    (live,) = (value for labels, value in metrics["kernalin_gpu_memory_bytes"] if "live" in labels)
    assert live == pytest.approx(1200 * MIB, rel=0.001)
    assert any('rule="leak"' in s[0] and s[1] >= 2 for s in metrics["kernalin_finding_severity"])
    ((_, step),), ((_, left),) = (
        metrics[f"kernalin_{n}_seconds"] for n in ("step", "leak_remaining")
    )
    assert 0.005 <= step < 1
    assert 0.005 * 3700 < left < 3800
    screen = kernalin("watch", "--once", torch_job.traces).stdout
    assert "1 of 1 process running" in screen
    assert "1.17 GiB" in screen
    assert f"job.py:{torch_job.line('# helper')}" in screen
    assert max(map(len, screen.splitlines()[1:])) <= 100


def test_a_running_job_shows_its_phase(job):
    source = """
    import cu, time
    cu.use_device()
    kernel = cu.kernel()
    while True:
        cu.launch(kernel)
        end = time.monotonic() + 0.0005
        while time.monotonic() < end:
            pass
    """
    process = job.start(*job.script(source))
    job.wait_for(lambda: 'phase="loop"' in str(metrics_of(job.traces).get("kernalin_phase")))
    job.wait_for(
        lambda: re.search(r"pid \d+ +loop +\d", kernalin("watch", "--once", job.traces).stdout)
    )
    process.kill()
    process.wait()
    assert "kernalin_phase" not in metrics_of(job.traces)


def test_time_by_phase_and_the_useful_share(tmp_path):
    path = compiling(50, 500 * MS, steps=100).write(tmp_path / "x")
    metrics = metrics_of(path)
    seconds = {labels.split('"')[-2]: value for labels, value in metrics["kernalin_phase_seconds"]}
    assert (seconds["compile"], seconds["train"]) == pytest.approx((1, 1), rel=0.02)
    assert metrics["kernalin_useful_ratio"][0][1] == pytest.approx(0.5, abs=0.005)
    assert re.search(r" 100 +10.0 ms +50% ", kernalin("watch", "--once", path).stdout)


def test_a_servers_ranges_are_few_series_with_escaped_labels(tmp_path):
    job = server(4 * MS, HOSTILE, gap=20 * MS)
    unfit = [b"\xff", b"\xfe", "x" * 100 + "a", "x" * 100 + "b"]
    for name in ["once"] + 2 * (unfit + [f"stage {n}" for n in range(20)]):
        with job.range("outer"):
            job.record(RANGE, 0, [0, job.string(name), 1], 5)
            job.spend(MS if str(name).startswith("stage") else 10 * MS)
            job.record(RANGE, 1, [0, 0, 1])
    path = job.write(tmp_path / "x")
    text = kernalin("watch", "--once", "--textfile", "-", path).stdout
    subprocess.run([PROGRAMS / "promtool", "check", "metrics"], input=text, text=True, check=True)
    metrics = series_of(text)
    runs = metrics["kernalin_range_runs"]
    assert (f"range={json.dumps(HOSTILE)}" in runs[0][0], runs[0][1]) == (True, 250)
    assert ['range="stage' in labels for labels, _ in runs] == [False] * 2 + [True] * 6
    for figure in "median", "p99":
        assert metrics[f"kernalin_range_{figure}_seconds"][0][1] == pytest.approx(0.004, rel=0.02)
    # KernalinHang tells a trainer from an idle server by this.
    assert metrics["kernalin_steps_total"][0][1] == 0
    assert re.search(r" 250 +4.0\d ms ", kernalin("watch", "--once", path).stdout)


def test_prometheus_scrapes_it_and_sees_a_rank_stop(job):
    ranks = start_ranks(job, 2, HOSTILE)
    target = urllib.parse.urlsplit(start_watch(job))
    assert target.hostname == "127.0.0.1"
    scraping = {
        "job_name": "k",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [target.netloc]}],
    }
    settings = {"rule_files": [str(ROOT / "fleet/alerts.yml")], "scrape_configs": [scraping]}
    (job.folder / "prometheus.yml").write_text(json.dumps(settings))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    job.start(PROGRAMS / "prometheus", *options, f"--web.listen-address={address}", preload=None)

    def query(text):
        try:
            answer = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(text)}")
        except OSError:
            return []
        return [series["metric"] for series in json.loads(answer)["data"]["result"]]

    ranks[1].send_signal(signal.SIGSTOP)
    (quiet,) = job.wait_for(lambda: query("kernalin_quiet_seconds > 3"))
    assert (quiet["rank"], quiet["job_name"]) == ("1", HOSTILE)
    assert len(query("kernalin_running == 1")) == 2
    ranks[1].kill()
    ranks[1].wait()
    assert [s["rank"] for s in job.wait_for(lambda: query("kernalin_running == 0"))] == ["1"]


def test_the_textfile_passes_promtool_and_has_what_the_alerts_use(job):
    start_ranks(job, 2, HOSTILE)
    kernalin("watch", "--once", "--textfile", job.folder / "k.prom", job.traces)
    text = (job.folder / "k.prom").read_text()
    subprocess.run([PROGRAMS / "promtool", "check", "metrics"], input=text, text=True, check=True)
    assert len(series_of(text)["kernalin_running"]) == 2
    names = set(re.findall(r"# TYPE (\w+)", text))
    assert set(re.findall(r"kernalin_\w+", (ROOT / "fleet/alerts.yml").read_text())) <= names
    assert set(re.findall(r"`(kernalin_\w+)`", (ROOT / "docs/watch.md").read_text())) == names


def test_the_alerts_fire_and_stay_quiet_as_they_should():
    subprocess.run([PROGRAMS / "promtool", "test", "rules", ROOT / "test/alerts.yml"], check=True)


def test_a_job_that_starts_later_is_picked_up_and_an_old_one_dropped(job):
    url = start_watch(job)
    assert series_of(fetch(url)) == {}
    for name in ("first", "second"):
        (rank,) = start_ranks(job, 1, name)
        job.wait_for(lambda: f'job_name="{name}"' in fetch(url))  # noqa: B023
        assert len(series_of(fetch(url))["kernalin_running"]) == 1
        rank.kill()
        rank.wait()


def test_a_silent_client_and_a_wrong_path_stop_nothing(job):
    url = start_watch(job)
    with socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(url).port)):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(url + "x")
        assert "kernalin_unwatched_processes 0" in fetch(url)


def test_a_terminal_is_repainted(job):
    start_ranks(job, 2)
    ours, theirs = pty.openpty()
    job.start(DECODER, "watch", "--interval=0.1", preload=None, popen={"stdout": theirs})
    seen = bytearray()
    Job.wait_for(lambda: seen.extend(os.read(ours, 4096)) or seen.count(b"\x1b[H\x1b[J") > 2)
    assert re.search(rb"rank 1      (running|loop) ", seen)
    job.stop()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    "options",
    [
        "--listen=http",
        "--listen=70000",
        "--interval=0",
        "--once --listen=0",
        "--textfile=/dev/null/x",
    ],
)
def test_bad_options(options):
    done = kernalin("watch", *options.split(), TRACES / "timed/oom.kernalin", status=2)
    assert done.stderr.count("\n") == 1
