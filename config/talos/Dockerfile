# A Talos system extension, made from unloop's own image. See docs/talos.md.
ARG UNLOOP=unloop:0.1.0
FROM ${UNLOOP} AS unloop

FROM scratch
COPY manifest.yaml /
COPY unloop.yaml /rootfs/usr/local/etc/containers/
COPY --from=unloop /usr/local/bin/unloop /rootfs/usr/local/lib/containers/unloop/
COPY --from=unloop /etc/ssl /rootfs/usr/local/lib/containers/unloop/etc/ssl
