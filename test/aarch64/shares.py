"""A pytest plugin that keeps one machine's share of the tests, such as KERNALIN_SHARE=0/2."""

import os

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    index, count = map(int, os.environ["KERNALIN_SHARE"].split("/"))
    items[:] = items[index::count]
