#!/bin/sh
# Makes a cephx user with the least caps for one role, and prints its keyring.
#
#   cephx.sh ROLE NAME POOL...
#
#   owner   formats, grants and rekeys; may blocklist, as revoke --fence does
#   client  reads and writes images
#   reader  reads images. Keys are symmetric, so only these caps keep it from writing.
#   kds     reads headers and redeems tickets; cannot touch data
set -eu

[ $# -ge 3 ] || { sed -n '2,9s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
role=$1 name=$2
shift 2

mon='profile rbd' osd=
for pool; do
  case $role in
    owner | client) caps="profile rbd pool=$pool" ;;
    reader) mon='allow r' caps="profile rbd-read-only pool=$pool" ;;
    kds)
      mon='allow r'
      caps="allow r pool=$pool object_prefix rbd_id."
      caps="$caps, allow r pool=$pool object_prefix rbd_header."
      caps="$caps, allow rw pool=$pool object_prefix horus_ticket"
      ;;
    *) echo "unknown role $role; use owner, client, reader or kds" >&2 && exit 2 ;;
  esac
  osd=${osd:+$osd, }$caps
done
exec ceph auth get-or-create "client.$name" mon "$mon" osd "$osd"
