# Makes the extension service the node's resolver, in a configuration that was generated for
# Talos 1.13 or earlier. See docs/talos.md.
machine:
  install:
    # Your installer, with the extension. Talos's own would leave the node with no resolver.
    image: registry.example/unloop-installer:TALOS_VERSION
  network:
    nameservers: [169.254.53.53]
    interfaces:
      - interface: lo
        addresses: [169.254.53.53/32]
---
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: unloop
configFiles:
  - mountPath: /etc/unloop/upstreams.conf
    content: |
      # A resolver that the tenant cluster's Service range does not shadow.
      nameserver 192.0.2.53
  - mountPath: /etc/unloop/Corefile
    content: |
      .:53 {
          bind 169.254.53.53
          errors {
              consolidate 10s ".*" error show_first
          }
          acl {
              allow net 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 169.254.0.0/16
              block
          }
          local {
              localhost_prefix off
          }
          cache {
              success 9984 3600 0
              denial 9984 1800 0
              serve_stale 1h verify 1800ms 30 30s
          }
          # Any `nameserver` line in the override outranks this.
          forward . /etc/unloop/upstreams.conf
      }
