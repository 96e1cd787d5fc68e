#!/usr/bin/env bash
# The linters on all code, and the type checks on what ships. `--fix` reformats first.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=${KERNALIN_DEPS:-.deps}
tools=$deps/venv/bin
mapfile -t c_files < <(find injector libkernalin decoder samples test -regex '.*\.\(c\|h\|cc\|cu\|cuh\)')

if [[ ${1:-} == --fix ]]; then
    clang-format -i "${c_files[@]}"
    "$tools/ruff" check --quiet --fix-only .
    "$tools/ruff" format --quiet .
fi
clang-format --dry-run -Werror "${c_files[@]}"
"$tools/ruff" check --quiet .
"$tools/ruff" format --quiet --check .
shellcheck scripts/*.sh test/aarch64/*.sh .ci/run

make -s -j"$(nproc)" BUILD=build/strict WERROR=-Werror
PYTHONPATH=$deps/torch-${KERNALIN_TORCH:?run this through make lint} "$tools/mypy" --no-error-summary
# The analyzer's own default, 225000, takes six minutes on two cores. python.c needs the headers of
# a newer Python than the system's.
printf '%s\n' "${c_files[@]}" | grep '\.c$' | grep -vx test/abi/python.c |
    xargs -P "$(nproc)" -I {} clang-tidy --quiet {} -- \
        -Xclang -analyzer-config -Xclang "max-nodes=${KERNALIN_TIDY_NODES:-20000}" \
        -std=gnu11 -D_GNU_SOURCE -DKL_VERSION='""' -I. -Itest/abi/for_c -isystem "$deps/headers/cuda13" 2>&1 |
    { grep -v 'warnings\? generated' || true; }
echo "lint: clean"
