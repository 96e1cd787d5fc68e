#!/usr/bin/env bash
# test-aarch64.sh BUILD [PYTEST ARGUMENTS]: boots an emulated Arm machine, which runs test/aarch64/run.sh.
#
# Its clock counts instructions, so tests of timing do not depend on how slow the emulation is. Such a
# machine uses one core of this one, and so several share the tests.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=$(realpath "${KERNALIN_DEPS:-.deps}")
build=$(realpath "$1")
shift
machines=${KERNALIN_MACHINES:-$(($(nproc) < 4 ? $(nproc) : 4))}
work=$build/aarch64/run
export PYTHONPATH=test

share() {
    printf '%s\n' -fsdev "local,id=$1,security_model=none,multidevs=remap,path=${2//,/,,}" \
        -device "virtio-9p-device,fsdev=$1,mount_tag=$1"
}

boot() {
    local disk=$work/disk-$1 shares
    mapfile -t shares < <(
        share root "$deps/aarch64/root"
        share project "$PWD"
        share deps "$deps"
        share build "$build"
    )
    /sbin/mkfs.ext4 -q "$disk" 4G >/dev/null
    qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on,sve=off -smp 1 -m 3G \
        -icount shift=0 -nodefaults -display none -serial stdio -no-reboot \
        -drive "file=${disk//,/,,},format=raw,if=none,id=disk,cache=unsafe" -device virtio-blk-device,drive=disk \
        "${shares[@]}" -kernel "$deps/aarch64/Image" -append "quiet panic=-1 root=root rw rootfstype=9p \
            rootflags=trans=virtio,cache=loose,msize=512000 init=/init.sh KERNALIN_SHARE=$1/$machines" </dev/null |
        stdbuf -o0 tr -d '\r'
    rm "$disk"
}

rm -rf "$work"
mkdir -p "$work"
install test/aarch64/init.sh "$deps/aarch64/root"
project=$PWD arguments=("$@")
declare -p project deps build arguments >"$deps/aarch64/root/settings"
(($#)) || "$deps/venv/bin/python" test/aarch64/exchange.py write "$work/x86_64"

for ((machine = 1; machine < machines; machine++)); do
    boot "$machine" >"$work/output-$machine" &
done
boot 0
wait
for ((machine = 1; machine < machines; machine++)); do
    cat "$work/output-$machine"
done

if [[ $(find "$work" -maxdepth 1 -name 'passed-*' | wc -l) != "$machines" ]]; then
    echo "test-aarch64: failed" >&2
    exit 1
fi
(($#)) || "$deps/venv/bin/python" test/aarch64/exchange.py check "$work/aarch64"
echo "test-aarch64: passed"
