#!/usr/bin/env bash
# Installs what is missing, and nothing when all is there.
#
#   setup.sh build          system packages for building
#   setup.sh test           those, and the test tools and PyTorch under .deps/
#   setup.sh lint           the linters
#   setup.sh fuzz           what the tests need, and clang with libFuzzer
#   setup.sh dist           the build's, and the tools that make a wheel
#   setup.sh spark          the tests', and Java and PySpark
#   setup.sh aarch64 VERSION a cross compiler, QEMU, and for it a kernel, Debian's files and that PyTorch
#   setup.sh private FOLDER the build's libraries that the system lacks, there and not in the system
#   setup.sh torch VERSION  that PyTorch wheel, with stand-ins for NVIDIA's libraries
set -euo pipefail
cd "$(dirname "$0")/.."
deps=${KERNALIN_DEPS:-.deps}

system_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "setup: not Debian or Ubuntu; assuming the equivalents of these are installed: $*" >&2
        return
    fi
    local missing=() sudo=()
    for package in "$@"; do
        if [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) != *"ok installed" ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    echo "setup: installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Unpacks packages in a folder, which needs no privileges and starts no service.
unpack_packages() {
    local folder
    folder=$(realpath -m "$1")
    shift
    local own=(-qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    echo "setup: unpacking $* in $folder" >&2
    mkdir -p "$folder/lists/partial" "$folder/cache"
    if ! (cd "$folder/cache" && apt-get download "${own[@]:5}" -qq "$@" 2>/dev/null); then
        apt-get "${own[@]}" update
        (cd "$folder/cache" && apt-get "${own[@]}" download "$@")
    fi
    for package in "$folder"/cache/*.deb; do
        dpkg-deb -x "$package" "$folder"
    done
    rm -rf "${folder:?}"/{lists,cache}
}

# As unpack_packages, but for a given architecture, and with all that the packages depend on.
unpack_system() {
    local folder architecture=$2
    folder=$(realpath -m "$1")
    shift 2
    [[ $(cat "$folder/packages" 2>/dev/null) == "$*" ]] && return
    local own=(-qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o Dir::State::status=/dev/null -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    echo "setup: unpacking $* for $architecture in $folder" >&2
    rm -rf "$folder"
    mkdir -p "$folder"/{lists/partial,cache/archives/partial,usr/{bin,sbin,lib}}
    ln -s usr/{bin,sbin,lib} "$folder"
    apt-get "${own[@]}" update
    apt-get "${own[@]}" install --download-only --no-install-recommends "$@" >/dev/null
    for package in "$folder"/cache/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$folder"
    done
    rm -rf "${folder:?}"/{lists,cache}
    echo "$*" >"$folder/packages"
}

private_libraries() {
    local missing=() pair
    if ! command -v cc >/dev/null || ! command -v make >/dev/null; then
        echo "setup: building Kernalin needs a C compiler and make; install those, or a built wheel" >&2
        exit 1
    fi
    for pair in zstd:libzstd-dev yajl_s:libyajl-dev iberty:libiberty-dev z:zlib1g-dev; do
        [[ -e $(cc -print-file-name="lib${pair%:*}.a") ]] || missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "setup: install the static libraries and headers of ${missing[*]}, or a built wheel" >&2
        exit 1
    fi
    unpack_packages "$1" "${missing[@]}"
}

# Go's own copy of pprof is the only one that Debian builds.
viewers() {
    system_packages chromium-headless-shell fonts-dejavu-core
    [[ -e $deps/programs/done ]] && return
    unpack_packages "$deps/programs" prometheus \
        "$(apt-cache depends golang-go | grep -om1 'golang-[0-9.]*-go')"
    touch "$deps/programs/done"
}

# A virtual environment of its own for tools that few need.
environment() {
    local folder=$deps/$1
    shift
    system_packages python3 python3-venv
    [[ $(cat "$folder/packages" 2>/dev/null) == "$*" ]] && return
    echo "setup: installing $* in $folder" >&2
    python3 -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$folder/packages"
}

pip_install() {
    "$deps/venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

python_tools() {
    system_packages python3 python3-venv
    cmp -s test/requirements.txt "$deps/venv/requirements.txt" && return
    echo "setup: installing the Python test tools in $deps/venv" >&2
    python3 -m venv "$deps/venv"
    pip_install --no-compile -r test/requirements.txt
    cp test/requirements.txt "$deps/venv/requirements.txt"
}

# NVIDIA's headers, for checking our declarations and building the stand-in runtime; and CUPTI, which
# counts the passes of a metric group with no GPU.
headers() {
    local include name=$1 unpacked=$deps/headers/unpacked
    shift
    [[ $(cat "$deps/headers/$name/packages" 2>/dev/null) == "$*" && -d $deps/headers/$name/lib ]] && return
    rm -rf "$unpacked" "${deps:?}/headers/$name"
    pip_install --no-deps --target "$unpacked" "$@"
    mkdir "$unpacked/merged"
    for include in "$unpacked"/nvidia/*/include; do
        cp -r "$include/." "$unpacked/merged"
    done
    mkdir "$unpacked/merged/lib"
    [[ $* != *cupti* ]] || cp "$unpacked"/nvidia/*/lib/lib{cupti.so.*,nvperf_*.so} "$unpacked/merged/lib"
    echo "$*" >"$unpacked/merged/packages"
    mv "$unpacked/merged" "$deps/headers/$name"
    rm -rf "$unpacked"
}

# Any further arguments go to pip.
torch() {
    local folder=$1/torch-$2 version=$2
    shift 2
    headers cuda12 nvidia-cuda-runtime-cu12==12.8.90 nvidia-cuda-nvcc-cu12==12.8.93 \
        nvidia-cuda-cupti-cu12==12.8.90
    headers cuda13 'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-nvml-dev==13.0.*' \
        'nvidia-cuda-cupti==13.0.*' 'nvidia-nvtx==13.0.*'
    headers cuda13.5 'nvidia-cuda-runtime==13.5.*'
    if [[ ! -d $folder/torch ]]; then
        echo "setup: installing PyTorch $version, without NVIDIA's libraries, in $folder" >&2
        pip_install --no-deps --no-compile --target "$folder" "$@" "torch==$version"
    fi
    if [[ ! $folder/stubs/done -nt test/standin/runtime.c ||
        ! $folder/stubs/done -nt test/standin/cublas.c ||
        ! $folder/stubs/done -nt test/standin/stub_libraries.py ]]; then
        "$deps/venv/bin/python" test/standin/stub_libraries.py \
            "$folder/torch/lib" "$deps/headers" "$folder/stubs"
        touch "$folder/stubs/done"
    fi
}

arm_kernel() {
    local config=$PWD/test/aarch64/kernel.config source=$deps/aarch64/linux
    cmp -s "$config" "$deps/aarch64/kernel.config" && return
    system_packages flex bison bc xz-utils
    unpack_packages "$source" "$(apt-cache depends linux-source | grep -om1 'linux-source-[0-9.]*')"
    echo "setup: building a kernel with 64 KiB pages, which takes some minutes" >&2
    tar -C "$source" --strip-components=1 -xf "$source"/usr/src/linux-source-*.tar.xz \
        --exclude={Documentation/devicetree,drivers/gpu/drm/amd/include,tools/testing}
    make -s -C "$source" -j"$(nproc)" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- \
        KCONFIG_ALLCONFIG="$config" allnoconfig Image
    cp "$source/arch/arm64/boot/Image" "$config" "$deps/aarch64"
    rm -rf "$source"
}

# The files of the machine that scripts/test-aarch64.sh emulates.
arm_machine() {
    local root=$deps/aarch64/root
    unpack_system "$root" arm64 "${libraries[@]}" "${test_libraries[@]}" gcc libc6-dev binutils python3 \
        bash dash coreutils grep sed mount util-linux iproute2 libc-bin
    cmp -s test/requirements.txt "$root/requirements.txt" && return
    ln -sf gcc "$root/usr/bin/cc"
    pip_install --upgrade --target "$root/usr/lib/python3/dist-packages" "${for_arm[@]}" \
        pytest filelock fsspec jinja2 networkx setuptools sympy typing-extensions
    /usr/bin/python3 -m compileall -q -j 0 "$root"/usr/lib/python3* >/dev/null || true
    cp test/requirements.txt "$root"
}

for_arm=(--only-binary :all: --platform manylinux_2_28_aarch64)
libraries=(libzstd-dev libyajl-dev libiberty-dev zlib1g-dev)
test_libraries=(libunwind8 libcmocka-dev libgomp1 libjemalloc2 libtcmalloc-minimal4)

case ${1:-} in
build)
    system_packages gcc libc6-dev "${libraries[@]}" binutils libunwind8
    ;;
test)
    "$BASH" scripts/setup.sh build
    system_packages g++ "${test_libraries[@]}" relacy-dev groff-base git
    viewers
    python_tools
    ;;
lint)
    system_packages clang-format clang-tidy shellcheck
    python_tools
    ;;
fuzz)
    "$BASH" scripts/setup.sh test
    system_packages clang libclang-rt-dev
    ;;
dist)
    "$BASH" scripts/setup.sh build
    environment dist 'ziglang==0.17.*' 'hatchling>=1.27' 'auditwheel>=6'
    unpack_system "$deps/dist/x86_64" amd64 "${libraries[@]}"
    unpack_system "$deps/dist/aarch64" arm64 "${libraries[@]}"
    ;;
spark)
    "$BASH" scripts/setup.sh test
    command -v java >/dev/null || system_packages default-jre-headless
    environment spark 'pyspark==4.0.*'
    ;;
aarch64)
    python_tools
    system_packages make g++-aarch64-linux-gnu qemu-system-arm e2fsprogs
    for_arm+=(--python-version "$(/usr/bin/python3 -V | grep -o '3\.[0-9]*')")
    arm_machine
    arm_kernel
    CROSS_COMPILE=aarch64-linux-gnu- torch "$deps/aarch64" "$2" "${for_arm[@]}"
    # Bytecode is the same on both, and this machine compiles it many times faster.
    PYTHONPYCACHEPREFIX=$deps/aarch64/bytecode /usr/bin/python3 -m compileall -q -j 0 \
        "$(realpath "$deps/aarch64/torch-$2")" >/dev/null || true
    ln -sfT ../headers "$deps/aarch64/headers"
    ;;
private)
    private_libraries "$2"
    ;;
torch)
    python_tools
    torch "$deps" "$2"
    ;;
*)
    echo "usage: setup.sh build | test | lint | fuzz | dist | spark | aarch64 VERSION | private FOLDER | torch VERSION" >&2
    exit 2
    ;;
esac
