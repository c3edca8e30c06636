# `az login --identity` fails on a node with several user-assigned identities, because IMDS will not choose.
# This policy chooses: the plain command logs in as the first identity, and `--client-id` can pick the second.
apiVersion: imds-broker.io/v1alpha1
kind: IdentityPolicy
metadata:
  name: az-login
spec:
  subjects:
    - namespaces: [ci]
      serviceAccounts: [runner]
  identities:
    - type: UserAssigned
      clientId: c11e0000-0000-4000-8000-000000000002
      default: true
      # az logs in with the first audience. The others are for what the job does afterwards.
      resources: [https://management.core.windows.net/, https://vault.azure.net]
    - type: UserAssigned
      clientId: c11e0000-0000-4000-8000-000000000003
      resources: [https://management.core.windows.net/, https://vault.azure.net]
