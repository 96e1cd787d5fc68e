"""The fleet's tables and queries, on DuckDB."""

import collections
import contextlib
import re
import shutil

import duckdb
import pytest
from composer import MS
from support import ROOT, TRACES, events_of, kernalin, report_on

from fleet import (
    HOSTILE,
    QUERIES,
    TOTALS,
    make_fleet,
    open_tables,
    rows,
    totals_by_report,
    weekly_run,
)


def export(folder, *arguments, **options):
    return kernalin("export", "--format", "tables", "-o", folder, *arguments, **options)


def test_the_totals_and_the_shipped_queries(tmp_path):
    traces = make_fleet(tmp_path / "traces")
    export(tmp_path / "tables", tmp_path / "traces")
    database = open_tables(tmp_path / "tables")
    assert rows(database, TOTALS) == [totals_by_report(traces)]
    answers = {query.stem: rows(database, query.read_text()) for query in QUERIES}
    lost = {row["rule"]: row for row in answers["gpu_hours_lost"]}
    assert lost["host-starvation"]["processes"] == 3  # two samples, and the third week
    assert lost["fragmentation"]["gib_to_free"] > 0
    (worst,) = (row for row in answers["worst_jobs"] if row["job"] == HOSTILE)
    assert (worst["processes"], worst["gpu_hours"]) == (3, pytest.approx(0.003, rel=0.02))
    assert 0.5 * 0.001 < worst["gpu_hours_lost"] <= 0.75 * 0.00102
    (regression,) = answers["regressions_by_week"]
    assert regression["script"] == "/home/user/train.py"
    assert regression["step_change"] == pytest.approx(3, rel=0.02)


def test_steps_and_kernels_hold_the_jobs_own_figures(tmp_path):
    job = weekly_run(0)
    export(tmp_path, job.write(tmp_path / "x"))
    database = open_tables(tmp_path)
    steps = rows(database, "SELECT step, length_ns, launches FROM steps ORDER BY step")
    assert [step["step"] for step in steps] == list(range(1, len(job.ends) + 1))
    assert {(round(s["length_ns"] / MS), s["launches"]) for s in steps[1:]} == {(10, 1)}
    (kernel,) = rows(database, "FROM kernels")
    assert (kernel["kernel"], kernel["line"], kernel["evidence"]) == (HOSTILE, 10, "estimated")
    assert kernel["gpu_ns"] / kernel["runs"] == pytest.approx(10 * MS, rel=0.01)


def test_every_event_on_request(tmp_path):
    trace = TRACES / "gpt2_train.kernalin"
    export(tmp_path, trace, "--events")
    query = f"SELECT kind, count(*) FROM '{tmp_path}/events/*/*.parquet' GROUP BY kind"
    counts = dict(duckdb.sql(query).fetchall())
    assert sum(counts.values()) == report_on(trace)["processes"][0]["counts"]["events"]
    part = TRACES / "timed/leak.kernalin"
    export(tmp_path / "small", part, "--events")
    query = f"SELECT ns, kind, op FROM '{tmp_path}/small/events/*/*.parquet'"
    expected = collections.Counter((e["ns"], e["kind"], e["op"]) for e in events_of(part))
    assert collections.Counter(duckdb.sql(query).fetchall()) == expected


def test_a_trace_counts_once_and_a_bad_one_stops_nothing(tmp_path):
    shutil.copy(TRACES / "timed/leak.kernalin", tmp_path / "copy.kernalin")
    (tmp_path / "bad.kernalin").write_text("no trace")
    export(tmp_path / "tables", TRACES / "timed/leak.kernalin")
    done = export(tmp_path / "tables", tmp_path / "bad.kernalin", tmp_path / "copy.kernalin")
    assert "bad.kernalin" in done.stderr
    assert len(rows(open_tables(tmp_path / "tables"), "SELECT pid FROM processes")) == 1
    assert len([path for path in (tmp_path / "tables").rglob("*") if path.is_file()]) == 5


def test_every_column_is_documented(tmp_path):
    export(tmp_path, TRACES / "timed/oom.kernalin", "--events")
    manual = (ROOT / "docs/fleet.md").read_text()
    with contextlib.closing(duckdb.connect()) as database:
        for table in tmp_path.iterdir():
            (section,) = re.findall(rf"^### `{table.name}`$(.*?)^#", manual, re.M | re.S)
            columns = set(database.sql(f"FROM '{table}/*/*.parquet'").columns)
            assert columns - set(re.findall(r"`(\w+)`", section)) == {"trace_id", "date"}
