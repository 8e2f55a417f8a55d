# Sourced by scripts/fuzz and scripts/sanitize, never run. Their builds go under build/native.

. "$(dirname "${BASH_SOURCE[0]}")/_environment.sh"
builds=$root/build/native
address_flags="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"

# need COMMAND DEBIAN_PACKAGES
need() { command -v "$1" >/dev/null || fail "$1 is needed. Install it (on Debian or Ubuntu: apt install $2)."; }

# The active virtual environment if there is one, or else the scripts' own with the given extras.
need_python() { [ -n "${VIRTUAL_ENV:-}" ] || prepare_environment "$1"; }

# build NAME SOURCE COMPILER FLAGS [CMAKE_ARGUMENT...]
build() {
    local folder=$builds/$1 source=$2 compiler=$3 flags=$4
    shift 4
    need cmake cmake
    mkdir -p "$folder"
    {
        cmake -S "$root/$source" -B "$folder" -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_CXX_FLAGS="$flags" "$@" &&
            cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"
    } >"$folder/log" 2>&1 || {
        cat "$folder/log" >&2
        fail "the build in $folder failed; its messages are above."
    }
}
