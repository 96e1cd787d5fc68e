#!/bin/bash
# What one emulated machine runs: its share of the tests that are named, or else of those below.
set -euo pipefail
export PYTHONPATH=test:test/aarch64
pytest=(python3 -m pytest -q -p shares --color=no)
[[ $(uname -m) == aarch64 && $(getconf PAGESIZE) == 65536 ]]
(($# == 0)) || exec "${pytest[@]}" "$@"

if [[ $KERNALIN_SHARE == 0/* ]]; then
    for unit in "$KERNALIN_BUILD"/sanitized/*_test; do
        "$unit"
    done
    python3 test/aarch64/exchange.py check "$KERNALIN_BUILD/run/x86_64"
    python3 test/aarch64/exchange.py write "$KERNALIN_BUILD/run/aarch64"
fi
# Those that are left out make millions of events, which takes many minutes here.
"${pytest[@]}" test/e2e/libkernalin test/e2e/injector \
    -k "not (a_hundred_wraps or a_window_closes or generated_code_without_end)"
