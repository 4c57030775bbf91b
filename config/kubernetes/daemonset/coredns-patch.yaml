# Lets CoreDNS's Corefile say `forward . {$NODE_IP}`. For `kubectl patch --patch-file`.
spec:
  template:
    spec:
      containers:
        - name: coredns
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
