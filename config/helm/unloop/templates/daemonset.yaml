{{- include "unloop.check" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unloop
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "unloop.selector" . | nindent 6 }}
  # The new pod serves beside the old one, which stops once the new one has stayed ready.
  # So the pod declares no `ports`: the scheduler would take them for a conflict.
  updateStrategy:
    rollingUpdate: { maxSurge: {{ toJson .Values.maxSurge }}, maxUnavailable: 0 }
  minReadySeconds: 5
  template:
    metadata:
      labels:
        {{- merge (include "unloop.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $own := dict "checksum/corefile" (include "unloop.corefile" . | sha256sum) "prometheus.io/port" (toString .Values.ports.metrics) }}
        {{- merge $own .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      serviceAccountName: unloop
      priorityClassName: {{ quote .Values.priorityClassName }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: unloop
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - {{ print "-localip=" (include "unloop.addresses" .) | quote }}
            - -upstreamsvc=unloop-upstream
            - -health-port={{ .Values.ports.health }}
            - -metrics-listen-address=
            - -log-format={{ .Values.logFormat }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - { name: UNLOOP_FOLLOW_CLUSTER, value: in-cluster }
            - { name: UNLOOP_STATE_DIR, value: /var/lib/unloop }
            - { name: UNLOOP_WORKERS, value: {{ quote .Values.workers }} }
            {{- if .Values.nodeOverrideDir }}
            - { name: UNLOOP_OVERRIDE, value: /node/upstreams.conf }
            {{- end }}
          # In a rollout, the old pod may answer the other two probes. It cannot answer this one.
          startupProbe:
            exec: { command: [unloop, status] }
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            httpGet: { host: 127.0.0.1, path: /health, port: {{ .Values.ports.health }} }
            periodSeconds: 5
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { host: 127.0.0.1, path: /ready, port: {{ .Values.ports.ready }} }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            capabilities:
              drop: [ALL]
              add:
                {{- if .Values.kernelCache }}
                - BPF
                {{- end }}
                - NET_ADMIN
                - NET_BIND_SERVICE
          volumeMounts:
            - { name: config, mountPath: /etc/coredns, readOnly: true }
            - { name: state, mountPath: /var/lib/unloop }
            {{- if .Values.nodeOverrideDir }}
            - { name: node, mountPath: /node, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: unloop-node-cache }
        # It is on the node's disk, so it outlasts a crash and a reboot, and it goes with the pod.
        - name: state
          emptyDir: {}
        {{- with .Values.nodeOverrideDir }}
        - name: node
          hostPath: { path: {{ quote . }}, type: DirectoryOrCreate }
        {{- end }}
