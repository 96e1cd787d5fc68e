#!/usr/bin/env bash
# dist.sh BUILD VERSION: a wheel and a tarball in BUILD/dist, for any Linux with glibc 2.28 or later.
# Zig's C compiler links against that glibc's symbols on any machine, with no container.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$(realpath "${KERNALIN_DEPS:-.deps}")/dist/bin
work=$(realpath -m "$1")/manylinux
out=$(realpath -m "$1")/dist
name=kernalin-$2-linux-x86_64
platform=manylinux_2_28_x86_64

# Only these of the system's files, so that its own glibc's headers stay out of sight.
rm -rf "${work:?}/$name" "$out"
mkdir -p "$work/include" "$work/lib" "$out"
ln -sf /usr/include/{zstd.h,zstd_errors.h,zlib.h,zconf.h,yajl,libiberty} "$work/include"
for archive in libzstd.a libyajl_s.a libiberty.a libz.a; do
    ln -sf "$(realpath "$(cc -print-file-name="$archive")")" "$work/lib"
done

make -s -j"$(nproc)" install BUILD="$work/build" DESTDIR="$work/$name" PREFIX= \
    CC="$tools/python -m ziglang cc -target x86_64-linux-gnu.2.28 -mcpu=baseline" LTO=-flto \
    CFLAGS="-O2 -g0" CPPFLAGS="-isystem $work/include" LDFLAGS="-L$work/lib"
for package in libzstd-dev libyajl-dev libiberty-dev zlib1g-dev; do
    install -D -m 644 "/usr/share/doc/$package/copyright" \
        "$work/$name/share/doc/kernalin/third-party/${package%-dev}"
done

tar -C "$work" --owner=0 --group=0 --sort=name -czf "$out/$name.tar.gz" "$name"
KERNALIN_STAGE=$work/$name KERNALIN_PLATFORM=$platform "$tools/hatchling" build -t wheel -d "$out"
"$tools/auditwheel" show "$out"/*.whl | tr '\n' ' ' >"$work/audit"
if ! grep -Eq 'consistent with the following platform tag: +"manylinux_2_(1?[0-9]|2[0-8])_' "$work/audit"; then
    echo "dist: auditwheel does not find the wheel fit for $platform: $(cat "$work/audit")" >&2
    exit 1
fi
ls "$out"/*
