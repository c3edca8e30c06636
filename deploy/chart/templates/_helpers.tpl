{{/* Names are fixed: a node has one table and one port, so a cluster has room for one release. */}}

{{- define "imds-broker.selector" -}}
app.kubernetes.io/name: imds-broker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "imds-broker.labels" -}}
{{ include "imds-broker.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Where a pod runs: on the nodes that the values select, in the node's network. */}}
{{- define "imds-broker.placement" -}}
hostNetwork: true
enableServiceLinks: false
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- range $field := list "nodeSelector" "affinity" "tolerations" }}
{{- with get $.Values $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Where the table is removed: on every node that ever could have had a broker, whatever the values say now. */}}
{{- define "imds-broker.everywhere" -}}
{{- $real := dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet") -}}
{{- $terms := dict "nodeSelectorTerms" (list (dict "matchExpressions" (list $real))) -}}
{{- $values := pick .Values "priorityClassName" "image" -}}
{{- $_ := set $values "nodeSelector" (dict "kubernetes.io/os" "linux") -}}
{{- $_ = set $values "tolerations" (list (dict "operator" "Exists")) -}}
{{- $_ = set $values "affinity" (dict "nodeAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" $terms)) -}}
{{ include "imds-broker.placement" (dict "Values" $values) }}
{{- end }}

{{/* What every container has in common. */}}
{{- define "imds-broker.container" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{/* Kubernetes gives added capabilities to user 0 alone, who also owns the CNI records. */}}
{{- define "imds-broker.netAdmin" -}}
securityContext:
  runAsUser: 0
  capabilities: {drop: [ALL], add: [NET_ADMIN]}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "imds-broker.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  capabilities: {drop: [ALL]}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Removes the table once the node's broker has stopped. A pod with this is ready only afterwards. */}}
{{- define "imds-broker.removal" -}}
initContainers:
  - name: remove
    args: [intercept, remove, --wait, 1m]
    {{- include "imds-broker.container" . | nindent 4 }}
    {{- include "imds-broker.netAdmin" . | nindent 4 }}
containers:
  - name: idle
    args: [intercept, idle]
    {{- include "imds-broker.container" . | nindent 4 }}
    {{- include "imds-broker.unprivileged" . | nindent 4 }}
{{- end }}

{{- define "imds-broker.nodeEnv" -}}
- name: IMDS_BROKER_NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- with .Values.startupTaint }}
- name: IMDS_BROKER_STARTUP_TAINT
  value: {{ . | quote }}
{{- end }}
{{- end }}
