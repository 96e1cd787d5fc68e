#!/bin/sh
# register.sh FOLDER: after `make install`, makes LD_PRELOAD=libkernalin.so load the one in FOLDER, or
# prints the command that does.
set -eu
library=$(realpath "$1/libkernalin.so")

loads() {
    LD_PRELOAD=libkernalin.so grep -qF "$library" /proc/self/maps 2>/dev/null
}

if [ "$(id -u)" = 0 ]; then
    PATH=$PATH:/sbin ldconfig
    # Red Hat's loader does not search /usr/local/lib. A link adds this library, and no other.
    if ! loads && [ "$1" = /usr/local/lib ] && [ -e /usr/lib64/libc.so.6 ]; then
        ln -sf "$library" /usr/lib64
    fi
fi
loads || cat <<END
For LD_PRELOAD=libkernalin.so to work with no path, run this, or add it to your shell's profile:
  export LD_LIBRARY_PATH="$1\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
END
