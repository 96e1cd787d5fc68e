"""The ring's memory orders, under a model of weak ordering. Neither x86-64 nor QEMU has any."""

import re
import subprocess

import pytest
from support import BUILD, IS_ARM, ROOT

HEADER = (ROOT / "libkernalin/ring/handoff.h").read_text().split("\n")
ORDERED = [n for n, line in enumerate(HEADER, 1) if re.search("order_(acquire|release)", line)]

pytestmark = pytest.mark.skipif(IS_ARM, reason="the model is the same on any machine")


def model(*weakened_line):
    command = [BUILD / "orderings/handoff", *map(str, weakened_line)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_block_passes_between_threads_whole():
    done = model()
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("line", ORDERED)
def test_the_model_fails_without_any_one_order(line):
    assert re.search("DATA RACE|USER ASSERT FAILED|UNINITIALIZED", model(line).stdout)
