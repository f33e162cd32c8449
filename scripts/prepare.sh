# shellcheck shell=sh
# Installs what the tests need and is missing, and exports where it is. Source it from the top of the checkout.

has() { command -v "$1" > /dev/null; }

# Prints the path of the program $1, which Debian lacks. If it is not on PATH, installs conda-forge's package $2 for it.
from_conda_forge() {
    command -v "$1" && return
    prefix="${XDG_CACHE_HOME:-$HOME/.cache}/tidegate/${2%%[<>=]*}"
    if [ ! -x "$prefix/bin/$1" ]; then
        if ! conda="$(command -v micromamba || command -v mamba || command -v conda)"; then
            echo "error: \`$1\` is needed ($2); put it on PATH, or install micromamba, mamba or conda, with which" \
                "this script takes it from conda-forge" >&2
            return 2
        fi
        echo "installing $2 in $prefix" >&2
        rm -rf "$prefix"
        "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$2" >&2 || return
    fi
    echo "$prefix/bin/$1"
}

has cargo || { echo "error: the tests need Rust; see https://rustup.rs" >&2; exit 2; }
has python3 || { echo "error: the tests need Python 3" >&2; exit 2; }

missing=
has cc || missing="$missing build-essential"
has redis-server || missing="$missing redis-server"
has chromium || missing="$missing chromium"
has curl || missing="$missing curl"
has git || missing="$missing git"
has jq || missing="$missing jq"
has openssl || missing="$missing openssl"
has initdb || ls /usr/lib/postgresql/*/bin/initdb > /dev/null 2>&1 || missing="$missing postgresql"
python3 -c 'import ensurepip' 2> /dev/null || missing="$missing python3-venv"
if [ -n "$missing" ]; then
    if ! has apt-get; then
        echo "error: the tests need what Debian calls$missing; install that and put its programs on PATH" >&2
        exit 2
    fi
    echo "installing$missing" >&2
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    # shellcheck disable=SC2086
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
fi

# Sets `venv`. There is one environment for each list of requirements and each Python, so that checkouts can share it.
environment() {
    venv="${XDG_CACHE_HOME:-$HOME/.cache}/tidegate/venv-$(python3 -V | cat - "$1" | cksum | cut -d ' ' -f 1)"
    if [ ! -e "$venv/complete" ] || [ ! -x "$venv/bin/python" ]; then
        echo "installing $1 in $venv" >&2
        python3 -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$1"
        touch "$venv/complete"
    fi
}

# SeaweedFS is the S3 server of the tests.
TIDEGATE_WEED="${TIDEGATE_WEED:-$(from_conda_forge weed 'seaweedfs>=4.18')}" || exit
export TIDEGATE_WEED

environment tests/requirements-feast.txt
export FEAST_PYTHON="$venv/bin/python"
environment tests/requirements.txt

TIDEGATE_PYTHON="$venv/bin/python"
TIDEGATE="$(cargo metadata --format-version 1 --no-deps |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')/debug/tidegate"
export TIDEGATE TIDEGATE_PYTHON
