# An old app built on adal names no identity, and expects the scale set's system-assigned one. AKS scale sets
# usually have none, so IMDS refuses it. This policy gives its unchanged request the kubelet identity.
apiVersion: imds-broker.io/v1alpha1
kind: IdentityPolicy
metadata:
  name: legacy-app
spec:
  subjects:
    - namespaces: [billing]
      serviceAccounts: [invoicer]
  identities:
    # The broker finds the kubelet identity itself, and a pod's only identity is its default.
    - type: Kubelet
      resources: [https://vault.azure.net]
