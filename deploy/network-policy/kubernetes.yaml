# Lets a namespace with default-deny egress reach the broker.
#
# The redirect comes before policy is checked, so policy sees the node's IP and port 2590 in place
# of the metadata address. Put in your namespace and your nodes' subnet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-imds-broker
  namespace: default
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to: [{ipBlock: {cidr: 10.224.0.0/16}}]
      ports: [{protocol: TCP, port: 2590}]
    # For data planes that check before the redirect, and for when the broker is switched off.
    - to: [{ipBlock: {cidr: 169.254.169.254/32}}]
      ports: [{protocol: TCP, port: 80}]
