# A payments API. The caller is the subject of a verified JWT, so a refreshed token still finds its
# record. A 500 is stored and replayed, because the charge may have been made before it.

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
    # Envoy 1.36 puts the stand-in's name before the filter's stats.
    - { tag_name: stand_in, regex: '^(cluster\.(.+)\.)wasmcustom\.idempotency\.' }

bootstrap_extensions:
  - name: envoy.bootstrap.internal_listener
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener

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
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        accounts:
                          issuer: https://accounts.example.com
                          audiences: [payments]
                          local_jwks: { filename: /etc/envoy/jwks.json }
                          payload_in_metadata: payload
                          forward: true
                      rules:
                        - match: { prefix: / }
                          requires: { provider_name: accounts }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        # A copy of the next route, for the filter's `methods`. It may retry and hedge.
                        - match:
                            prefix: /
                            headers: [{ name: ":method", string_match: { safe_regex: { regex: POST|PATCH } } }]
                          # Above the filter's forward.timeout, so that the filter's answer comes first.
                          route: { cluster: backend-once, timeout: 75s }
                        - match: { prefix: / }
                          route: { cluster: backend, timeout: 60s }

    # Where the stand-in leads. A name that begins with idempotency-stub tells the filter that the
    # first two routes are here.
    - name: idempotency-stub-backend
      internal_listener: {}
      # Otherwise a failed health check closes each connection after its next request.
      drain_type: MODIFY_ONLY
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: idempotency_stub_backend
                # `front` has applied its limits and set its headers, so this listener does neither.
                generate_request_id: false
                forward_client_cert_details: ALWAYS_FORWARD_ONLY
                server_header_transformation: PASS_THROUGH
                stream_idle_timeout: 0s
                max_request_headers_kb: 8192
                common_http_protocol_options: { max_headers_count: 10000 }
                # An invalid request must not close a connection that the next request is about to use.
                stream_error_on_invalid_http_message: true
                http2_protocol_options: { initial_stream_window_size: 1048576, hpack_table_size: 0 }
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        # The filter puts its own reply in the place of these, which Envoy then leaves unaltered.
                        - match: { prefix: "", headers: [{ name: idempotency-reply, string_match: { exact: body } }] }
                          direct_response: { status: 599, body: { inline_string: "-" } }
                        - match: { prefix: "", headers: [{ name: idempotency-reply, present_match: true }] }
                          direct_response: { status: 599 }
                        # What the filter lets pass. `front` has the timeout and the retries, but sees no failed connection.
                        - match: { prefix: "" }
                          route:
                            cluster: backend
                            timeout: 0s
                            retry_policy:
                              retry_on: connect-failure,refused-stream
                              num_retries: 2
                              # A retry goes to another host than the one that failed.
                              host_selection_retry_max_attempts: 5
                              retry_host_predicate:
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate

  clusters:
    # The stand-in for `backend`. It needs no health check, and must have no outlier detection.
    - name: backend-once
      connect_timeout: 5s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              # Each request has a connection to itself, so whatever closes one harms no other request.
              max_concurrent_streams: 1
              initial_stream_window_size: 1048576
              # Indexing headers costs time, and saves nothing inside one process.
              hpack_table_size: 0
          common_http_protocol_options:
            # Envoy closes a connection on which 250 requests were cancelled early, so none may carry as many.
            max_requests_per_connection: 200
            # Gives back the memory of the connections that a burst opened.
            idle_timeout: 10s
            # As on the listener `front`.
            max_connection_duration: 300s
          http_filters:
            - name: idempotency
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                config:
                  name: idempotency
                  failure_policy: FAIL_RELOAD
                  # Lets the filter read the body while it holds the headers back.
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
                        "defaults": {
                          "namespace": "payments",
                          "forward": { "cluster": "backend" },
                          "scope": { "sources": ["jwt"] },
                          "store_statuses": ["200-399", 402, 500]
                        },
                        "routes": [
                          { "path": "/payments" },
                          { "path": "/payments/{id}/refunds", "ttl": "72h" }
                        ]
                      }
            - &codec
              name: envoy.filters.http.upstream_codec
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
      circuit_breakers: &breakers
        thresholds:
          - { max_connections: 8192, max_pending_requests: 8192, max_requests: 8192 }
      load_assignment:
        cluster_name: backend-once
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    envoy_internal_address: { server_listener_name: idempotency-stub-backend }

    - name: backend
      connect_timeout: 5s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http_protocol_options: {} }
          # Below the backend's keep-alive time: a request that meets a closing connection is unknown.
          common_http_protocol_options: { idle_timeout: 1s }
          http_filters:
            # Envoy marks a filter's own call as internal, whoever the client was.
            - name: envoy.filters.http.header_mutation
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                mutations: { request_mutations: [{ remove: x-envoy-internal }] }
            - *codec
      circuit_breakers: *breakers
      load_assignment:
        cluster_name: backend
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8081 }

    - name: ledger
      connect_timeout: 5s
      load_assignment:
        cluster_name: ledger
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 7070 }
