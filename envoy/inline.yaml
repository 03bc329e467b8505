# Inline forwarding: the request goes on down the filter chain and the response streams. A client
# that hangs up cancels the request, and its outcome is then unknown.

admin:
  address:
    socket_address: { address: 127.0.0.1, port_value: 9901 }

# A Wasm stat has no labels, so the filter writes them into its name, and these take them out again.
stats_config:
  stats_tags:
    - { tag_name: namespace, regex: 'wasmcustom\.idempotency\..*?(namespace=\.=(.*?);\.;)' }
    - { tag_name: route, regex: 'wasmcustom\.idempotency\..*?(route=\.=(.*?);\.;)' }
    - { tag_name: mode, regex: 'wasmcustom\.idempotency\..*?(mode=\.=(.*?);\.;)' }
    - { tag_name: disposition, regex: 'wasmcustom\.idempotency\..*?(disposition=\.=(.*?);\.;)' }

static_resources:
  listeners:
    - name: front
      address:
        socket_address: { address: 127.0.0.1, port_value: 8080 }
      # Above max_request_bytes, so that the filter's 413 comes before Envoy's.
      per_connection_buffer_limit_bytes: 2097152
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: front
                # Well under Envoy's drain time, so that no request begins just before a drain ends.
                common_http_protocol_options: { max_connection_duration: 300s }
                use_remote_address: true
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        text_format_source:
                          inline_string: >
                            %START_TIME% %REQ(:METHOD)% %PATH(NQ)% %RESPONSE_CODE% %DURATION%ms
                            outcome=%FILTER_STATE(wasm.idempotency.outcome:PLAIN)%
                            record=%FILTER_STATE(wasm.idempotency.record:PLAIN)%
                http_filters:
                  - name: idempotency
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: idempotency
                        failure_policy: FAIL_RELOAD
                        # Lets the filter read the body while it holds the headers back from the backend.
                        allow_on_headers_stop_iteration: true
                        vm_config:
                          runtime: envoy.wasm.runtime.v8
                          code: { local: { filename: dist/idempotency_filter.wasm } }
                          environment_variables: { host_env_keys: [LEDGER_TOKEN] }
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          value: |
                            {
                              "ledger": { "cluster": "ledger", "token_env": "LEDGER_TOKEN" },
                              "defaults": { "preset": "strict" }
                            }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          # No retry_policy: Envoy retries after the filter, so it could run a request twice.
                          route: { cluster: backend, timeout: 60s }

  clusters:
    - name: ledger
      connect_timeout: 5s
      load_assignment:
        cluster_name: ledger
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 7070 }
    - name: backend
      connect_timeout: 5s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http_protocol_options: {} }
          # Below the backend's keep-alive time: a request that meets a closing connection is unknown.
          common_http_protocol_options: { idle_timeout: 1s }
      load_assignment:
        cluster_name: backend
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8081 }
