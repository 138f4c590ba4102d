# Sourced by the other scripts. `use_environment EXTRAS` sets $python to that of a virtual
# environment holding the project and those extras, and builds it first if it is out of date.

root=$(cd -P "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)

find_python() {
    for candidate in ${PYTHON:-} python3 python3.15 python; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "streampred needs Python 3.15 or later: install it, or set PYTHON to its path" >&2
    return 1
}

use_environment() {
    local extras=$1 directory="$root/.venv" base expected_stamp
    python="$directory/bin/python"
    expected_stamp="$root $(cksum <"$root/pyproject.toml")"
    [ -x "$python" ] && [ "$(cat "$directory/ready$extras" 2>/dev/null)" = "$expected_stamp" ] && return
    echo "Setting up $directory (once)" >&2
    if ! "$python" -c 'import pip, sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null; then
        base=$(find_python)
        "$base" -m venv --clear "$directory" >&2
    fi
    "$python" -m pip install --quiet --disable-pip-version-check --editable "$root${extras:+[$extras]}" >&2
    echo "$expected_stamp" | tee "$directory/ready" >"$directory/ready$extras"
}
