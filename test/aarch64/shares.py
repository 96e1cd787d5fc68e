"""A pytest plugin that keeps one machine's share of the tests, such as KERNALIN_SHARE=0/2."""

import os

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    index, count = map(int, os.environ["KERNALIN_SHARE"].split("/"))
    items[:] = items[index::count]


def pytest_runtest_logreport(report):
    """Says at once what failed, since the end of the run may be an hour away."""
    if report.failed:
        print(f"\n{report.nodeid}\n{report.longreprtext}", flush=True)
