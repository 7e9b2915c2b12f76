#!/usr/bin/env bash
# Installs the last commit both ways that a user would, from a wheel and from git, each into a
# clean environment without extras, and runs quickstart from another folder. Root runs it as nobody.
# Both must hold the native engine. A last install has no C compiler, and must run on threads.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d /var/tmp/storagebench-install-XXXXXX)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
python=${PYTHON:-python3}
as_user=()
if [ "$(id -u)" = 0 ]; then
    as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
    # Root's own Python may be in a folder that nobody else can read.
    python=${PYTHON:-/usr/bin/python3}
fi

"$python" -m venv "$work/build"
"$work/build/bin/pip" wheel --quiet --no-deps --wheel-dir "$work" "git+file://$PWD"

product() {
    (cd "$work/home" && "${as_user[@]}" env -i HOME="$work/home" "$work/env/bin/storagebench-tui" "$@")
}

engine_is() {
    product objects run --num-objects 4 --object-size 4KiB --json 2>/dev/null >"$work/result"
    grep -qE "\"io_engine\": ?\"$1\"" "$work/result" || { cat "$work/result"; exit 1; }
}

for source in "$work"/*.whl "git+file://$PWD"; do
    rm -rf "$work/env" "${work:?}/home"
    "$python" -m venv "$work/env"
    "$work/env/bin/pip" install --quiet -c constraints.txt "$source"
    mkdir -m 777 "$work/home"
    product --no-ui --preset quickstart >"$work/result"
    [ "$(grep -c '^Completed' "$work/result")" = 2 ] || { cat "$work/result"; exit 1; }

    engine_is native

    code=0
    product kvcache run --gpu-device cpu --gpu-mem-gb 0.1 --cpu-mem-gb 0 2>"$work/refusal" || code=$?
    if [ "$code" != 2 ] || ! grep -qF "pip install '.[gpu]'" "$work/refusal"; then
        cat "$work/refusal"
        exit 1
    fi
    echo "Installed and ran quickstart: ${source##*/}"
done

CC=no-such-compiler "$work/env/bin/pip" install --quiet --force-reinstall --no-deps --no-cache-dir \
    "git+file://$PWD"
engine_is threads
echo "Installed without a compiler, and ran on threads"
