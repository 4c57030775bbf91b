//! Reading a host: its files under a root, and its Kubernetes distribution.
