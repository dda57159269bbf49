# shellcheck shell=bash
# Sourced by the other scripts: moves to the project's root, and knows where and how to build.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build=${REDCO_BUILD:-build}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/redco
venv=${REDCO_VENV:-$cache/venv}
# scripts/setup makes this only on a system that cannot build redco by itself.
PATH=$cache/conda/bin:$PATH

say() { echo "== $*" >&2; }
fail() { say "$*" && exit 1; }

# The generator is given by the environment, so that a folder made with another one keeps it.
configure() {
  CMAKE_GENERATOR=Ninja cmake -S . -B "$build" --log-level=WARNING ${REDCO_WERROR:+"-DREDCO_WERROR=$REDCO_WERROR"} "$@"
}

compile() { cmake --build "$build" --parallel "${REDCO_JOBS:-$(nproc)}" "$@"; }

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

# make_conda_environment FOLDER FILE does nothing if that file has made the folder already.
make_conda_environment() {
  ! cmp -s "$2" "$1/made-from.yml" || return 0
  say "installing $2 from conda-forge into $1"
  rm -rf "$1"
  "$(find_conda)" env create --yes --quiet --prefix "$1" --file "$2"
  cp "$2" "$1/made-from.yml"
}

make_venv() {
  [[ ! -x $venv/bin/pip ]] || return 0
  say "making a Python environment in $venv"
  python3 -m venv "$venv"
}

# unpack_wheels FOLDER REQUIREMENT... is for their headers and libraries. Nothing imports them, so any Python's will do.
unpack_wheels() {
  make_venv
  say "installing into $1: ${*:2}"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --upgrade --only-binary=:all: \
    --python-version 3.11 --target "$@"
}
