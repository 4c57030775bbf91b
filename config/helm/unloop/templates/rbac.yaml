apiVersion: v1
kind: ServiceAccount
metadata:
  name: unloop
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: unloop
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [unloop-override]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: unloop
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: unloop }
subjects:
  - { kind: ServiceAccount, name: unloop, namespace: {{ .Release.Namespace }} }
