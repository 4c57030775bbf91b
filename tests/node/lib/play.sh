# shellcheck shell=bash
# play.sh SCENARIO FUNCTION: runs one part of a scenario. node.sh calls it, inside the node.
[ -e /run/lan ] || { echo "scenarios rewrite the system: run them with .ci/node" >&2; exit 2; }
set -Eeuo pipefail
shopt -s inherit_errexit
trap 'echo "FAILED at ${BASH_SOURCE[0]##*/}:$LINENO, called from lines ${BASH_LINENO[*]}" >&2' ERR
cd /root
. lib/checks.sh
. lib/cluster.sh
. lib/load.sh
. "scenarios/$1.sh"
"$2"
