#!/bin/bash
# The emulated machine's first process. The shared folders have the same paths as outside.
export PATH=/usr/bin:/usr/sbin HOME=/tmp USER=root LANG=C.UTF-8
declare project deps build arguments
# shellcheck source=/dev/null
source /settings

mkdir -p /proc /sys /tmp /dev/{pts,shm}
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
mount /dev/vda /tmp
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/0 /dev/stdin
ip link set lo up
for tag in project deps build; do
    mkdir -p "${!tag}"
    mount -t 9p -o trans=virtio,cache=loose,msize=512000 "$tag" "${!tag}"
done

cd "$project" &&
    KERNALIN_DEPS=$deps/aarch64 KERNALIN_BUILD=$build/aarch64 bash test/aarch64/run.sh "${arguments[@]}" &&
    touch "$build/aarch64/run/passed-${KERNALIN_SHARE%/*}"
sync
echo o >/proc/sysrq-trigger
sleep 60
