apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: imds-broker
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: imds-broker
      app.kubernetes.io/component: broker
  podMetricsEndpoints:
    # The pod declares no ports, so naming one here would drop every target.
    - interval: 30s
      relabelings:
        # The port is the chart's metricsPort.
        - sourceLabels: [__meta_kubernetes_pod_ip]
          targetLabel: __address__
          replacement: "${1}:2591"
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        - targetLabel: job
          replacement: imds-broker
        # During an upgrade two pods share the address. Without this they would be two targets, and count twice.
        - action: labeldrop
          regex: pod
