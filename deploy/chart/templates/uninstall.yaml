{{- /*
The table outlives the broker, so after `helm uninstall` a short-lived DaemonSet removes it from every
node. Helm does not wait for a DaemonSet, so a Job, which it runs last, does.
*/}}
{{- define "imds-broker.hook" -}}
name: imds-broker-uninstall
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: imds-broker-uninstall
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "imds-broker.hook" . | nindent 2 }}
    helm.sh/hook-weight: "0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "imds-broker.hook" . | nindent 2 }}
    helm.sh/hook-weight: "0"
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [imds-broker-uninstall]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "imds-broker.hook" . | nindent 2 }}
    helm.sh/hook-weight: "0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: imds-broker-uninstall}
subjects:
  - {kind: ServiceAccount, name: imds-broker-uninstall, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "imds-broker.hook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  selector:
    matchLabels: &removers
      app.kubernetes.io/name: imds-broker-uninstall
      app.kubernetes.io/component: remove
  template:
    metadata:
      labels: *removers
    spec:
      serviceAccountName: imds-broker-uninstall
      automountServiceAccountToken: false
      {{- include "imds-broker.everywhere" . | nindent 6 }}
      {{- include "imds-broker.removal" . | nindent 6 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "imds-broker.hook" . | nindent 2 }}
    helm.sh/hook-weight: "2"
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: imds-broker-uninstall
      {{- include "imds-broker.everywhere" . | nindent 6 }}
      containers:
        - name: wait
          # Helm gives a hook five minutes.
          args: [intercept, await-removal, imds-broker-uninstall, --wait, 4m]
          {{- include "imds-broker.container" . | nindent 10 }}
          {{- include "imds-broker.unprivileged" . | nindent 10 }}
