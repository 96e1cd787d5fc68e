"""The PySpark job, on two executors that are processes of their own."""

import json
import re

import pytest
from support import DECODER, DEPS, ROOT

from fleet import QUERIES, TOTALS, make_fleet, open_tables, rows, totals_by_report

TOOLS = DEPS / "spark/bin"


def test_spark_duckdb_and_the_report_agree(job):
    traces = make_fleet(job.folder / "traces")
    (job.folder / "traces/bad.kernalin").write_text("no trace")
    (job.folder / "totals.sql").write_text(TOTALS)
    (home,) = (DEPS / "spark/lib").glob("python*/site-packages/pyspark")
    job.run(
        TOOLS / "spark-submit", "--master=local-cluster[2,1,1024]", "--conf=spark.ui.enabled=false",
        ROOT / "fleet/spark_job.py", "traces", "tables", "totals.sql", *QUERIES,
        f"--kernalin={DECODER}",
        preload=None, SPARK_HOME=home, PYSPARK_PYTHON=TOOLS / "python", SPARK_LOCAL_IP="127.0.0.1",
        SPARK_SCALA_VERSION="2.13",
    )  # fmt: skip
    assert len(set(re.findall(r"Finished task .*\(executor (\d+)\)", job.stderr))) == 2
    answers = {}
    for row in map(json.loads, job.stdout.splitlines()):
        answers.setdefault(row.pop("query"), []).append(row)
    ((failure,),) = (row["failures"] for row in answers["export"])
    assert "bad.kernalin" in failure
    database = open_tables(job.folder / "tables")
    assert answers["totals"] == rows(database, TOTALS) == [totals_by_report(traces)]
    for query in QUERIES:
        expected = json.loads(json.dumps(rows(database, query.read_text()), default=str))
        assert answers[query.stem] == [pytest.approx(row) for row in expected]
