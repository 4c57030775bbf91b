# needs: cluster
# The replacement of docs/sidecar.md, from start to finish.

. lib/copied.sh
base=replacement container=coredns
