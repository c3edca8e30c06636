apiVersion: imds-broker.io/v1alpha1
kind: IdentityPolicy
metadata:
  name: payments
spec:
  priority: 10
  nodeSelector: {matchLabels: {kubernetes.azure.com/agentpool: apps}}
  subjects:
    - namespaces: [payments]
      serviceAccounts: [api]
      podSelector: {matchLabels: {app: api}}
  identities:
    - type: UserAssigned
      clientId: 6f1c0a52-0d0e-4b7c-9a43-0d5f2f6b8a11
      default: true
      resources: [https://vault.azure.net]
    - type: Kubelet
      resources: ["*"]
  metadata: [UserData]
