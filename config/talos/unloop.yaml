# The extension service, ext-unloop. It waits for neither the clock nor /var: setting the one, and
# installing Talos on the other, need DNS.
name: unloop
container:
  entrypoint: ./unloop
  args: [serve, --conf, /etc/unloop/Corefile]
  environment:
    - UNLOOP_STATE_DIR=/var/lib/unloop
    - UNLOOP_OVERRIDE=/etc/unloop/upstreams.conf
  mounts:
    - source: /run/unloop
      destination: /var/lib/unloop
      type: bind
      options: [bind, rw]
depends:
  - configuration: true
  - network: [addresses]
restart: always
