# Sourced by the scripts beside it, never run:
#
#     . "$(dirname "${BASH_SOURCE[0]}")/_environment.sh"
#     prepare_environment test,lint      # extras from pyproject.toml, or nothing
#
# After that, $root is the checkout, and `python` and the package's commands come from the scripts' own virtual
# environment, up to date with the sources. The working directory is unchanged, and all messages go to standard error.
# PYTHON picks the interpreter and CXX the compiler. Delete .venv-scripts to start again.
# HF_TOKEMBED_BOUNDS=lowest takes each dependency at its lower bound, in .venv-lowest.

root=$(CDPATH='' cd -- "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
bounds=${HF_TOKEMBED_BOUNDS:-newest}
venv=$root/.venv-scripts
if [ "$bounds" = lowest ]; then venv=$root/.venv-lowest; fi

fail() {
    echo "error: $*" >&2
    exit 1
}

prepare_environment() {
    mkdir -p "$venv" || fail "cannot write to $root. Copy the checkout to a folder of your own."
    (
        # Two scripts started together must not install at once.
        if command -v flock >/dev/null; then flock 9; fi
        _update_environment "${1:-}"
    ) 9>"$venv/lock" >&2 </dev/null || exit 1
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}

# A step is recorded only once it has worked, so an interrupted one runs again.
_is_done() { [ -f "$venv/done-$1" ] && [ "$(cat "$venv/done-$1")" = "$2" ]; }
_record() { echo "$2" >"$venv/done-$1"; }

_update_environment() {
    local extras=$1 project sources
    cd "$root" || exit 1
    if ! _is_done venv "$root" || [ ! -x "$venv/bin/python" ]; then
        _create_venv
        _record venv "$root"
    fi
    PATH=$venv/bin:$PATH

    project=$(cksum <pyproject.toml)
    if ! _is_done "requirements-$extras" "$project"; then
        _install_requirements "$extras"
        _record "requirements-$extras" "$project"
    fi

    sources=$(find pyproject.toml hf_tokembed -type f ! -name '*.pyc' -exec cksum {} + | LC_ALL=C sort | cksum)
    if ! _is_done package "$sources"; then
        _check_compiler
        echo "Building hf_tokembed..."
        # Without build isolation the build folder stays valid, so only changed C++ files are compiled again.
        _pip --no-deps --no-build-isolation --config-settings "build-dir=$venv/build" --editable . ||
            fail "hf_tokembed did not build; the compiler's messages are above."
        _record package "$sources"
    fi
}

_create_venv() {
    local python
    python=$(_find_python) || exit 1
    # Checked before any download, so that nobody waits for torch only to be told this.
    _check_compiler
    "$python" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
        fail "the headers of $python are missing. Install them (on Debian or Ubuntu: apt install python3-dev)."
    echo "Creating $venv (the first run takes a few minutes)..."
    find "$venv" -mindepth 1 -maxdepth 1 ! -name lock -exec rm -rf {} +
    "$python" -m venv "$venv" ||
        fail "$python cannot make a virtual environment (on Debian or Ubuntu: apt install python3-venv)."
}

_find_python() {
    local candidates=(python3 python python3.14 python3.13 python3.12 python3.11) candidate found
    if [ -n "${PYTHON:-}" ]; then candidates=("$PYTHON"); fi
    for candidate in "${candidates[@]}"; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    found=$("${candidates[0]}" --version 2>&1) || found="not installed"
    fail "Python 3.11 or later is needed, and ${candidates[0]} is $found. Install one, or name it in PYTHON."
}

_check_compiler() {
    # CXX is unquoted because it may hold arguments, as in "ccache g++".
    echo '#include <string_view>' | ${CXX:-c++} -std=c++17 -x c++ -fsyntax-only - 2>/dev/null ||
        fail "a C++17 compiler is needed, and '${CXX:-c++}' is missing or too old. Install one" \
            "(Debian or Ubuntu: apt install g++; macOS: xcode-select --install), or name it in CXX."
}

_pip() { python -m pip install --quiet --disable-pip-version-check "$@"; }

_install_requirements() {
    local list=$venv/requirements.txt tool
    python - "$1" "$bounds" >"$list" <<'PYTHON' || fail "cannot read the requirements for '$1' from pyproject.toml."
import sys, tomllib

with open("pyproject.toml", "rb") as file:
    settings = tomllib.load(file)
project = settings["project"]
extras = [line for name in sys.argv[1].split(",") if name for line in project["optional-dependencies"][name]]
dependencies = [line.replace(">=", "==") if sys.argv[2] == "lowest" else line for line in project["dependencies"]]
print(*settings["build-system"]["requires"], *dependencies, *extras, sep="\n")
PYTHON
    for tool in cmake ninja; do
        command -v $tool >/dev/null || echo $tool >>"$list"
    done
    echo "Installing the requirements${1:+ (with $1)}..."
    if [ "$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then
        _install_cpu_torch "$(grep '^torch[>=]' "$list")"
    fi
    _pip --requirement "$list" || fail "pip could not install the requirements; its messages are above."
}

# On Linux the default torch is a CUDA build of several GB, of no use without a GPU.
_install_cpu_torch() {
    local requirement=$1 at_hand
    if python -m pip show --quiet torch 2>/dev/null && _pip --no-deps --no-index "$requirement" 2>/dev/null; then
        return
    fi
    # First one in pip's find-links, which needs no download.
    at_hand=$(python -m pip index versions --no-index torch 2>/dev/null | grep -o '[0-9.]*+cpu' | head -n 1) || true
    _pip --no-deps --no-index "$requirement" "torch==$at_hand" 2>/dev/null ||
        _pip --no-deps --index-url https://download.pytorch.org/whl/cpu "$requirement" ||
        echo "PyTorch's CPU builds cannot be reached, so pip will take the default build, which is several GB."
}
