# needs: cluster
# The sidecar of docs/sidecar.md, from start to finish.

. lib/copied.sh
base=sidecar container=unloop
