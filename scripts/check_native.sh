#!/usr/bin/env bash
# Compiles the native engine with warnings as errors, and runs its tests under the address and
# thread sanitizers.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export STORAGEBENCH_NATIVE_LIBRARY=$work/libnative.so

compile() {
    gcc -std=gnu11 -shared -fPIC -pthread -Wall -Wextra -Werror "$@" \
        core/storagebench/engine/c/*.c -o "$STORAGEBENCH_NATIVE_LIBRARY"
}

# Python is not built with the sanitizer, so its runtime is preloaded. The thread sanitizer needs
# a fixed address layout. Reports go to a file, as pytest would swallow them.
test_with() {
    compile -O1 -g -fsanitize="$1" -fno-sanitize-recover=all
    local options="log_path=$work/report halt_on_error=1"
    setarch -R env PYCRYPTODOME_DISABLE_DEEPBIND=1 LD_PRELOAD="$(gcc -print-file-name="$2")" TSAN_OPTIONS="$options" \
        ASAN_OPTIONS="$options detect_leaks=0" UBSAN_OPTIONS="$options" \
        .venv/bin/python -m pytest -q tests/engine -k native ||
        { cat "$work"/report.* 2>/dev/null; exit 1; }
}

compile -O3
test_with address,undefined libasan.so
test_with thread libtsan.so
