{{- /* Renders nothing. It refuses the values that values.schema.json cannot judge, and says what to write. */}}
{{- $kind := .Values.target.kind }}
{{- $pod := .Values.pod }}
{{- $layers := include "idempotency.layers" . | fromJsonArray }}

{{- /* The module. */}}
{{- $image := include "idempotency.image" . }}
{{- $isWasmPlugin := eq .Values.module.delivery "wasmplugin" }}
{{- if and $isWasmPlugin (eq $kind "waypoint") }}
  {{- fail "module.delivery: a waypoint needs volume. A WasmPlugin would come before the Service's routes, and skip them" }}
{{- end }}
{{- if and $isWasmPlugin (or (hasSuffix ":latest" $image) (not (contains ":" (base $image)))) }}
  {{- fail "module.image: under wasmplugin, give a digest or a tag other than latest. Istio would download the module again with each change" }}
{{- end }}

{{- /* The target. */}}
{{- $instances := include "idempotency.instances" . | fromJsonArray }}
{{- range $index, $it := $instances }}
  {{- if and $it.sni $isWasmPlugin }}
    {{- fail "target.servers: a WasmPlugin takes a whole port, so it cannot have an sni. Use module.delivery: volume, or a port with one server" }}
  {{- end }}
  {{- range slice $instances 0 $index }}
    {{- if and (eq (int .port) (int $it.port)) (not (and .sni $it.sni (ne .sni $it.sni))) }}
      {{- fail (printf "target: the port %d is listed twice. Only a gateway's servers can share one, each with its own sni" (int .port)) }}
    {{- else if eq .cluster $it.cluster }}
      {{- fail (printf "target.servers: the routes %s are listed twice. One sni stands for all of a server's hosts" .routes) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $services := list }}
{{- range .Values.target.services }}
  {{- $service := printf "%s:%d" .host (int .port) }}
  {{- if has $service $services }}
    {{- fail (printf "target.services: %s is listed twice. List all its routes in one entry" $service) }}
  {{- end }}
  {{- $services = append $services $service }}
{{- end }}

{{- /* The filter's settings. */}}
{{- if and (eq $kind "gateway") (not (kindIs "map" (dig "defaults" "forward" "headers" nil .Values.config))) }}
  {{- fail "a gateway needs config.defaults.forward.headers. A protected request meets its route in an internal listener, which has no JWT claims and no client certificate, so a client could forge a header that the route sets from those. `idempotency-config doctor DUMP --values FILE` prints the lines that your routes need. If they need none, write: config: { defaults: { forward: { headers: {} } } }" }}
{{- end }}
{{- range $layers }}
  {{- if not (regexMatch "^[A-Za-z0-9_]*$" (dig "scope" "hmac_secret_env" "" . | default "" | trim)) }}
    {{- fail "config: scope.hmac_secret_env must be the name of a variable, such as SCOPE_SECRET" }}
  {{- end }}
  {{- if .grpc }}
    {{- fail "config: grpc is not available in a mesh. It needs the stub listener of envoy/envoy.yaml, which this chart does not add" }}
  {{- end }}
  {{- if and (hasKey (.forward | default dict) "cluster") (ne $kind "sidecar") }}
    {{- fail "config: only a sidecar can set forward.cluster to \"\". Elsewhere the routes' retries would repeat an inline request" }}
  {{- end }}
  {{- range $name, $_ := dig "forward" "headers" dict . }}
    {{- if hasPrefix "idempotency-" (trim $name | lower) }}
      {{- fail (printf "config: remove %q from forward.headers. The chart sets the headers that begin with idempotency-" $name) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* The pod. The defaults of its drain time and buffer suit only the filter's own defaults. */}}
{{- $isSlower := dig "ledger" "timeout" "" .Values.config }}
{{- $isLarger := false }}
{{- range $layers }}
  {{- $preset := .preset | default "" | trim | lower }}
  {{- $isSlower = or $isSlower .wait (dig "lookup" "timeout" "" .) (dig "forward" "timeout" "" .) (eq $preset "openai") }}
  {{- $isLarger = or $isLarger .max_request_bytes (has $preset (list "github" "openai")) }}
{{- end }}
{{- if and $isSlower (not $pod.drainSeconds) }}
  {{- fail "config sets wait or a timeout, or the preset openai does, so write `pod: { drainSeconds: N }`. N is the slowest route's wait, lookup.timeout and forward.timeout, plus twice ledger.timeout, plus 1. The default, 85, is enough for the default times. `idempotency-config doctor DUMP --values FILE` prints N if it is more" }}
{{- end }}
{{- if and $isLarger (not $pod.bufferBytes) }}
  {{- fail "config sets max_request_bytes, or the preset github or openai does, so write `pod: { bufferBytes: N }`. N is the largest max_request_bytes plus 1048576, which for those presets is 27262976 and 17825792. `idempotency-config doctor DUMP --values FILE` prints N if it is more than 2097152" }}
{{- end }}
{{- range list "drainDuration" "terminationDrainDuration" }}
  {{- if hasKey ($pod.proxyConfig | default dict) . }}
    {{- fail (printf "remove pod.proxyConfig.%s, and write that time in seconds as `pod: { drainSeconds: N }`, but not less than 85 unless your timeouts are shorter than the defaults" .) }}
  {{- end }}
{{- end }}
{{- if hasKey $pod "stopHook" }}
  {{- fail "remove pod.stopHook. No hook needs a shell any more, and a stopping proxy always stays for pod.drainSeconds" }}
{{- end }}
{{- if hasKey $pod "noticeSeconds" }}
  {{- fail "remove pod.noticeSeconds. A stopping proxy now accepts connections for all of its drain time. If your load balancer is slow to move away, add those seconds to 85 in `pod: { drainSeconds: N }`" }}
{{- end }}
