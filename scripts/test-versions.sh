#!/usr/bin/env bash
# Runs the PyTorch tests on many wheels, and the Python stack tests on many interpreters.
#
#   test-versions.sh [torch:VERSION | python:VERSION]...
#
# An interpreter is taken from PATH or pyenv, or else made with micromamba if that is installed.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=${KERNALIN_DEPS:-.deps}
subjects=("$@")
((${#subjects[@]})) || subjects=(
    python:{3.9,3.10,3.11,3.12,3.13,3.14,3.15,3.13t,3.14t}
    torch:{2.1.2,2.2.2,2.3.1,2.4.1,2.5.1,2.6.0,2.7.1,2.8.0,2.9.1}
    torch:{2.10.0,2.11.0,2.12.1,2.13.0,2.14.1,2.15.0,2.16.0}
)

find_python() {
    local made=$deps/python-$1 package=python=$1
    [[ $1 != *t ]] || package="python=${1%t}=*_cp${1/./}"
    for candidate in "python$1" ~/.pyenv/versions/"$1".*/bin/python "$made/bin/python"; do
        "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
    done
    command -v micromamba >/dev/null &&
        micromamba create -q -y -p "$(realpath -m "$made")" -c conda-forge "$package" >&2 &&
        realpath "$made/bin/python"
}

check() {
    local version=${1#*:} pytest=("$deps/venv/bin/pytest" -q -n 2) python
    if [[ $1 == python:* ]]; then
        python=$(find_python "$version") || {
            echo "no such interpreter was found"
            return 1
        }
        KERNALIN_PYTHON=$python KERNALIN_STRESS_SAMPLES=1000000 "${pytest[@]}" \
            test/e2e/libkernalin/test_python_stacks.py test/e2e/libkernalin/sampling/test_stalls.py \
            -k "not pytorch" \
            test/e2e/injector/test_settings.py -k "not pytorchs and not anomaly"
    else
        scripts/setup.sh torch "$version" &&
            KERNALIN_TORCH=$version "${pytest[@]}" test/e2e/injector/test_{pytorch,settings,cudnn,windows}.py \
                test/e2e/decoder/replay/test_replay.py test/e2e/injector/test_ranges.py test/e2e/libkernalin/sampling/test_timeline.py -k "not sample"
    fi
}

status=0
for subject in "${subjects[@]}"; do
    if output=$(check "$subject" 2>&1); then
        printf '%-16s%s\n' "$subject" "${output##*$'\n'}"
    else
        printf '%-16sFAILED\n%s\n' "$subject" "$output"
        status=1
    fi
done
exit $status
