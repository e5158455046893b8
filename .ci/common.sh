# Sourced by the scripts of this directory.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
unset PYTHONDONTWRITEBYTECODE

# ensure_program PROGRAM PACKAGE...: install Debian's packages unless the program is there
ensure_program() {
    command -v "$1" >/dev/null && return
    shift
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

exit_with_error() {
    echo "FAILED: $*" >&2
    exit 1
}
