{{- $kind := .Values.target.kind }}
{{- $name := printf "%s-pod" .Release.Name }}
{{- $variables := include "idempotency.variables" . | fromJsonArray }}
{{- $hasVolume := eq .Values.module.delivery "volume" }}

{{- /* What cannot change under a running proxy. The ConfigMap records it, so that an upgrade can look up what it was. */}}
{{- $fixed := dict "target.kind" $kind "module.delivery" .Values.module.delivery }}
{{- if not $hasVolume }}
  {{- /* WasmPlugins come and go one at a time, and a filter that has once missed its gate refuses everything. */}}
  {{- $ports := list }}
  {{- range include "idempotency.instances" . | fromJsonArray }}{{ $ports = append $ports (int .port) }}{{ end }}
  {{- $_ := set $fixed (eq $kind "sidecar" | ternary "target.ports" "target.servers") (sortAlpha $ports | join " ") }}
  {{- $_ := set $fixed "module.image" (include "idempotency.image" .) }}
  {{- $_ := set $fixed "target.selector" (toJson .Values.target.selector) }}
  {{- $_ := set $fixed "scope.hmac_secret_env" (rest $variables | join " ") }}
{{- end }}
{{- if ne $kind "sidecar" }}
  {{- $_ := set $fixed "internal listeners" "2" }}
{{- end }}

{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace $name | dig "metadata" "annotations" "idempotency/fixed" "{}" | fromJson }}
{{- $instead := "running proxies would lose requests. Install a second release with the new values, apply its patch, and uninstall this one after the rollout" }}
{{- range $value, $was := $installed }}
  {{- if and (hasKey $fixed $value) (ne $was (get $fixed $value)) }}
    {{- fail (printf "%s cannot change in place, from %q: %s" $value $was $instead) }}
  {{- end }}
{{- end }}
{{- if and $installed (ne $kind "sidecar") (not (hasKey $installed "internal listeners")) }}
  {{- fail (printf "a %s of chart 0.2.0 cannot be upgraded in place: %s" $kind $instead) }}
{{- end }}

{{- $drain := .Values.pod.drainSeconds | default 85 | int }}
{{- $proxy := merge (dict "drainDuration" (print $drain "s") "terminationDrainDuration" (print $drain "s")) (.Values.pod.proxyConfig | default dict) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $name }}
  {{- include "idempotency.metadata" . | nindent 2 }}
  annotations:
    idempotency/fixed: {{ toJson $fixed | quote }}
data:
  deployment: |
    spec:
      template:
        metadata:
          {{- if ne $kind "waypoint" }}
          labels: { idempotency: {{ quote .Release.Name }} }
          {{- end }}
          annotations:
            proxy.istio.io/config: {{ include "idempotency.json" $proxy | quote }}
        spec:
          terminationGracePeriodSeconds: {{ max (add $drain 25) (int .Values.pod.graceSeconds) }}
          {{- if $hasVolume }}
          {{- with .Values.module.pullSecret }}
          imagePullSecrets: [{ name: {{ quote . }} }]
          {{- end }}
          volumes:
            - name: idempotency
              image: { reference: {{ include "idempotency.image" . | quote }} }
          {{- end }}
          containers:
            - name: istio-proxy
              {{- if $hasVolume }}
              volumeMounts: [{ name: idempotency, mountPath: /etc/idempotency }]
              {{- end }}
              env:
                {{- range $index, $variable := $variables }}
                - name: {{ quote $variable }}
                  valueFrom:
                    secretKeyRef: { name: {{ quote $.Values.ledger.tokenSecret }}, key: {{ ternary "token" $variable (eq $index 0) | quote }} }
                {{- end }}
                {{- if eq $kind "waypoint" }}
                - { name: ISTIO_META_IDEMPOTENCY, value: before-router }
                {{- end }}
              {{- if eq $kind "sidecar" }}
              # The injector merges this container into the proxy's.
              image: auto
              # Replaces the hook of a native sidecar, after which the proxy would stop together with the application.
              lifecycle:
                preStop:
                  exec:
                    command:
                      - pilot-agent
                      - request
                      {{- with $proxy.proxyAdminPort }}
                      - --debug-port={{ int . }}
                      {{- end }}
                      - POST
                      - drain_listeners?inboundonly&graceful&skip_exit
              {{- end }}
