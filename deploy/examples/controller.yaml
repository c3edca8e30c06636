# A controller built on azidentity, such as a Crossplane provider, works when it is given the kubelet identity's
# client ID, and fails without it. That ID differs in every cluster. With this policy the controller needs none,
# and one that still names it goes on working.
apiVersion: imds-broker.io/v1alpha1
kind: IdentityPolicy
metadata:
  name: controller
spec:
  subjects:
    # Crossplane names a provider's service account after its revision, so the name changes with each upgrade.
    - namespaces: [crossplane-system]
      serviceAccounts: ["*"]
  identities:
    - type: Kubelet
      # A controller that manages storage, vaults and databases asks for each one's audience.
      resources: ["*"]
