apiVersion: v1
kind: ServiceAccount
metadata: { name: unloop-follower }
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: unloop-follower }
rules:
  - { apiGroups: [""], resources: [configmaps], resourceNames: [unloop-override], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: unloop-follower }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: unloop-follower }
subjects:
  - { kind: ServiceAccount, name: unloop-follower, namespace: kube-system }
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: unloop-follower
  annotations: { kubernetes.io/service-account.name: unloop-follower }
