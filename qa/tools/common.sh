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
