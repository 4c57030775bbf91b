apiVersion: v1
kind: ServiceAccount
metadata:
  name: unloop-tenant
automountServiceAccountToken: false
---
# Slices have generated names, so the grant cannot be narrower than the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: unloop-tenant
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: unloop-tenant
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: unloop-tenant }
subjects:
  - { kind: ServiceAccount, name: unloop-tenant, namespace: kube-system }
---
# A token that does not expire. Deleting this Secret revokes it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: unloop-tenant
  annotations: { kubernetes.io/service-account.name: unloop-tenant }
