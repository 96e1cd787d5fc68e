#!/usr/bin/env bash
# dist.sh BUILD VERSION ARCH: a wheel and a tarball in BUILD/dist, for any Linux with glibc 2.28 or later.
# Zig's C compiler links against that glibc's symbols on any machine, with no container.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=$(realpath "${KERNALIN_DEPS:-.deps}")
tools=$deps/dist/bin
arch=$3
work=$(realpath -m "$1")/manylinux-$arch
out=$(realpath -m "$1")/dist
name=kernalin-$2-linux-$arch
platform=manylinux_2_28_$arch
system=$deps/dist/$arch
stage=$work/$name

# Only these of Debian's files, so that its own glibc's headers stay out of sight.
rm -rf "$stage" "${out:?}"/*"$arch"*
mkdir -p "$work/include" "$work/lib" "$out"
ln -sf "$system"/usr/include/{zstd.h,zstd_errors.h,zlib.h,zconf.h,yajl,libiberty} "$work/include"
ln -sf "$system/usr/lib/$arch-linux-gnu"/lib{zstd,yajl_s,iberty,z}.a "$work/lib"

# The manual is written by the command, so it takes one that runs here.
make -s -j"$(nproc)" install BUILD="$work/build" DESTDIR="$stage" PREFIX= RUNNABLE="$1/kernalin" \
    CC="$tools/python -m ziglang cc -target $arch-linux-gnu.2.28 -mcpu=baseline" ARCH="$arch" LTO=-flto \
    CFLAGS="-O2 -g0" CPPFLAGS="-isystem $work/include" LDFLAGS="-L$work/lib"
for package in libzstd1 libyajl2 libiberty-dev zlib1g; do
    install -D -m 644 "$system/usr/share/doc/$package/copyright" \
        "$stage/share/doc/kernalin/third-party/${package%%[-0-9]*}"
done

tar -C "$work" --owner=0 --group=0 --sort=name -czf "$out/$name.tar.gz" "$name"
KERNALIN_STAGE=$stage KERNALIN_PLATFORM=$platform "$tools/hatchling" build -t wheel -d "$out"
"$tools/auditwheel" show "$out"/*"$arch".whl | tr '\n' ' ' >"$work/audit"
if ! grep -Eq "consistent with the following platform tag: +\"manylinux_2_(1?[0-9]|2[0-8])_$arch" "$work/audit"; then
    echo "dist: auditwheel does not find the wheel fit for $platform: $(cat "$work/audit")" >&2
    exit 1
fi
ls "$out"/*"$arch"*
