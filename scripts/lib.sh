# shellcheck shell=bash
# Set-up shared by the scripts. Source it; it leaves the working directory alone and reports on
# standard error, so a script's own output stays clean.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=$root/build/release
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  if ((status != 0)); then printf '%s\n' "$output" >&2; fi
  return "$status"
}

# install_packages PACKAGE...: installs the Debian packages that are missing. Without apt it does
# nothing, and CMake fetches the libraries that it cannot find.
install_packages() {
  command -v apt-get >/dev/null || return 0
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      say "Not root and no sudo, so going on without: ${missing[*]}"
      return 0
    fi
    apt=(sudo "${apt[@]}")
  fi
  say "Installing with apt: ${missing[*]}"
  quietly "${apt[@]}" update
  quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}

# configure [CMAKE_ARGUMENT...]: installs what the build needs and configures $build_dir.
# shellcheck disable=SC2120
configure() {
  install_packages g++ make cmake libeigen3-dev libgtest-dev libbenchmark-dev \
    nlohmann-json3-dev libcli11-dev
  command -v cmake >/dev/null || die "CMake 3.21 or later is needed"
  cmake -S "$root" --preset release --log-level=NOTICE "$@" >/dev/null
}

# build TARGET...: builds with the release preset. Programs land in $build_dir/tests,
# $build_dir/examples and $build_dir/benchmarks.
build() {
  configure
  say "Building $*"
  cmake --build "$build_dir" --target "$@" >&2
}

# use_python NAME PIP_ARGUMENT...: puts the environment build/venv/NAME first on PATH, with those
# requirements installed.
use_python() {
  local venv=$root/build/venv/$1
  shift
  if [[ $(cat "$venv/installed" 2>/dev/null) != "$*" ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    say "Installing with pip into ${venv#"$root"/}: $*"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
    printf '%s\n' "$*" >"$venv/installed"
  fi
  export PATH=$venv/bin:$PATH
}
