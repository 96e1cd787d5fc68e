"""A small fleet's traces, their tables, and the totals that `kernalin report` gives for them."""

import gzip
import shutil

import duckdb
from composer import MS, loop
from support import ROOT, TRACES, report_on, warnings_of

QUERIES = sorted((ROOT / "fleet/queries").glob("*.sql"))
WEEK = 7 * 86_400_000 * MS
HOSTILE = "a \"job\", with 'quotes'\n\\ and \u00e9"
TOTALS = """
    SELECT count(*) AS processes, sum(events) AS events, sum(launches) AS launches,
        sum(steps) AS steps, sum(peak_reserved_bytes) AS peak_bytes,
        (SELECT sum(tensor_allocs) FROM allocation_sites) AS tensor_allocs,
        (SELECT count(*) FROM findings WHERE severity <> 'info') AS warnings
    FROM processes
"""


def weekly_run(load):
    def step(job):
        if load:
            job.load(20, load)
        job.large_launch(10, 10 * MS, name=HOSTILE)
        job.sync()

    return loop(step, "timed", seconds=3.6)


def make_fleet(folder):
    """Real traces, and a job that starts to wait for its data in its third week."""
    shutil.copytree(TRACES / "timed", folder / "real")
    packed = gzip.compress((TRACES / "fragmentation.kernalin").read_bytes())
    (folder / "real/fragmentation.kernalin.gz").write_bytes(packed)
    for week, load in enumerate([0, 0, 30 * MS]):
        weekly_run(load).write(folder / f"{week}.kernalin", job=HOSTILE, start=(2900 + week) * WEEK)
    return sorted(folder.rglob("*.kernalin*"))


def totals_by_report(traces):
    reports = [report_on(trace) for trace in traces]
    processes = [process for report in reports for process in report["processes"]]
    counted = ("events", "launches", "tensor_allocs")
    return {name: sum(process["counts"][name] for process in processes) for name in counted} | {
        "processes": len(processes),
        "steps": sum(process["steps"]["count"] for process in processes),
        "peak_bytes": sum(p["devices"][0]["peak_reserved_bytes"] or 0 for p in processes),
        "warnings": sum(len(warnings_of(report)) for report in reports),
    }


def open_tables(folder):
    database = duckdb.connect()
    database.sql(f"SET file_search_path = '{folder}'")
    database.sql((ROOT / "fleet/views.sql").read_text())
    return database


def rows(database, query):
    result = database.sql(query)
    return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]
