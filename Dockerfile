# Any Debian-based image with Rust 1.95 or later.
ARG BUILDER=rust:1.95-bookworm
# The compiler runs natively, whatever --platform asks for, so no emulator is needed. Docker without
# BuildKit has no BUILDPLATFORM, and reads `linux` as its own. buildah 1.28 must be given this.
ARG BUILDER_PLATFORM=${BUILDPLATFORM:-linux}

FROM --platform=${BUILDER_PLATFORM} ${BUILDER} AS build
RUN command -v setcap || { apt-get update && apt-get install -y --no-install-recommends libcap2-bin; }
WORKDIR /src
COPY . .
ARG TARGETARCH
# File capabilities are the only way in which a container that is not root comes to hold any. These
# are only permitted, so the binary gets those that the container is given, and runs without the rest.
RUN if [ "$TARGETARCH" = "$(dpkg --print-architecture)" ]; then arch=; else arch=$TARGETARCH; fi \
    && binary=$(config/static/build --install-tools "$arch") \
    && install -D "$binary" /image/usr/local/bin/unloop \
    && setcap cap_net_bind_service,cap_net_admin,cap_bpf=+p /image/usr/local/bin/unloop \
    && install -D -m 644 -t /image/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt \
    && install -D -m 644 -t /image/usr/share/doc/unloop LICENSE \
    && install -d -m 1777 /image/tmp \
    && install -d /state/unloop

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /state /var/lib
ENV PATH=/usr/local/bin UNLOOP_STATE_DIR=/var/lib/unloop
USER 65532:65532
EXPOSE 53/udp 53/tcp
ENTRYPOINT ["/usr/local/bin/unloop"]
CMD ["serve"]
