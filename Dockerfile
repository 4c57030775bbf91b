# Any Debian-based image with Rust 1.95 or later. The image is built for the builder's architecture.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
RUN command -v setcap || { apt-get update && apt-get install -y --no-install-recommends libcap2-bin; }
WORKDIR /src
COPY . .
# With --target, build scripts and macros stay dynamic. The file capability is the only way in
# which a container that is not root comes to hold NET_BIND_SERVICE.
RUN target=$(rustc --print host-tuple) \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$target" \
    && install -D "target/$target/release/unloop" /image/usr/local/bin/unloop \
    && setcap cap_net_bind_service=+ep /image/usr/local/bin/unloop \
    && install -D -m 644 -t /image/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt \
    && install -D -m 644 -t /image/usr/share/doc/unloop LICENSE \
    && install -d /state/unloop

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /state /var/lib
ENV PATH=/usr/local/bin UNLOOP_STATE_DIR=/var/lib/unloop
USER 65532:65532
EXPOSE 53/udp 53/tcp
ENTRYPOINT ["/usr/local/bin/unloop"]
CMD ["serve"]
