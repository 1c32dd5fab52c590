# shellcheck shell=bash
# What the scripts in qa/ share. Source it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${QA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/horus-qa}
export ROOT CACHE

say() { printf '== %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# wait_until SECONDS COMMAND...
wait_until() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.1
  done
}

listening() { [[ -n $(ss -Htln "sport = :$1") ]]; }

# Picks below the kernel's range for outgoing connections, and below the cluster tests' own.
free_port() {
  local port
  while port=$((10000 + SRANDOM % 10000)) && listening "$port"; do :; done
  echo "$port"
}

# install_packages GROUP... installs what is missing of those groups of qa/packages.txt.
install_packages() {
  local wanted missing
  wanted=$(awk -v groups=" $* " 'NF && index(groups, " " $1 " ") { for (i = 2; i <= NF; i++) print $i }' \
    "$ROOT/qa/packages.txt" | sort -u)
  type -P dpkg-query >/dev/null || die "this needs Debian 12 or 13; qa/packages.txt lists the packages"
  mapfile -t missing < <(comm -23 - <(dpkg-query -Wf '${db:Status-Status} ${Package}\n' |
    sed -n 's/^installed //p' | sort -u) <<<"$wanted")
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
  # One unreachable outside source should not stop an install that does not need it.
  as_root "${apt[@]}" update || true
  as_root "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

# configure DIR [CMAKE-OPTION...] keeps the generator of a tree that someone else configured.
configure() {
  local options=("${@:2}")
  [[ -e $ROOT/$1/CMakeCache.txt ]] || options+=(-G Ninja)
  cmake -S "$ROOT" -B "$ROOT/$1" "${options[@]}" >/dev/null
}

# build DIR [TARGET...] shows progress on a terminal, and otherwise only what went wrong.
build() {
  local command=(cmake --build "$ROOT/$1" --parallel "$(nproc)")
  (($# == 1)) || command+=(--target "${@:2}")
  if [[ -t 1 ]]; then
    "${command[@]}"
  else
    "${command[@]}" | sed -E '/^\[ *[0-9]+(\/[0-9]+|%)\]/d'
  fi
}
