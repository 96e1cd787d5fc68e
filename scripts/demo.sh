#!/usr/bin/env bash
# usage: demo.sh BUILD_FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1
python=${PYTHON:-python3}
export KERNALIN_DIR=$build/demo-traces
rm -rf "$KERNALIN_DIR"

show() {
    printf '\n$ %s\n' "$*"
    "$@" 2>&1
}

has_gpu() {
    [[ $("$build/kernalin" doctor --python false) == *"ok       CUDA driver"* ]]
}

if ! has_gpu; then
    echo "There is no GPU here. So first a sample is recorded on a stand-in driver, whose timings"
    echo "are simulated."
    STANDIN_TIMED=1 LD_LIBRARY_PATH=$build/standin \
        show "$build/kernalin" run -- "$build/samples/driver_churn"
    printf '\nAnd this is the report on a PyTorch job that was recorded on a real GPU.\n'
    show "$build/kernalin" report samples/traces/fragmentation.kernalin
elif "$python" -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; then
    show "$build/kernalin" run -- "$python" samples/pytorch/allocation_churn.py
else
    echo "$python has no PyTorch for this GPU, so the sample is a C program."
    show "$build/kernalin" run -- "$build/samples/driver_churn"
fi
