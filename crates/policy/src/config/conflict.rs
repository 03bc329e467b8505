//! Settings that are each valid but together cannot do what their author meant.

use ledger_protocol::limits::MAX_LABELS;

use crate::labels;
use crate::mistake::{Fault, Mistake};
use crate::settings::{Ledger, Limits, Missing, Settings};
use crate::source::Source;

/// Request headers that a proxy or a tracing library sets anew on every attempt.
const PER_ATTEMPT_HEADERS: [&str; 6] =
    ["x-request-id", "traceparent", "b3", "x-b3-traceid", "x-b3-spanid", "x-envoy-attempt-count"];

/// Envoy attributes that are new with every request or connection. An address has its port.
const PER_ATTEMPT_PROPERTIES: [&str; 5] =
    ["request/id", "request/time", "connection/id", "source/address", "source/port"];

fn changes_on_retry(source: &Source) -> bool {
    match source {
        Source::Header(name) => PER_ATTEMPT_HEADERS.contains(&name.as_str()),
        Source::Property(path) => PER_ATTEMPT_PROPERTIES.contains(&path.as_str()),
        _ => false,
    }
}

#[derive(PartialEq, Eq)]
pub(super) struct Conflict {
    setting: &'static str,
    cause: &'static str,
    fix: &'static str,
}

impl Conflict {
    pub(super) fn at(&self, parent: &str) -> Mistake {
        Fault::new(self.cause, self.fix).at(format!("{parent}.{}", self.setting))
    }
}

pub(super) fn find(settings: &Settings, ledger: &Ledger, limits: &Limits) -> Vec<Conflict> {
    let Settings { key, scope, fingerprint, lookup, .. } = settings;
    let generates = key.missing == Missing::Generate;
    let mut found = Vec::new();
    let mut refuse_if = |holds: bool, setting, cause, fix| {
        if holds {
            found.push(Conflict { setting, cause, fix });
        }
    };

    refuse_if(
        key.headers.is_empty() && key.parts.is_empty() && !key.in_body(),
        "key.headers",
        "is empty, so no request can carry a key",
        "say where the key is, with `key.headers`, `key.json_pointer` or `key.parts`",
    );
    refuse_if(
        !key.parts.is_empty() && key.json_pointer().is_some(),
        "key.parts",
        "is given together with `key.json_pointer`",
        r#"set this to [], or the other to """#,
    );
    refuse_if(
        generates && !key.parts.is_empty(),
        "key.missing",
        "cannot generate a key that is made of `key.parts`",
        r#"use "reject" or "pass", or set `key.parts` to []"#,
    );
    refuse_if(
        key.first_sent.is_some() && (generates || key.in_body()),
        "key.first_sent",
        "needs a key that the client sends in a header or the query",
        r#"switch it off with "", or change the key"#,
    );
    refuse_if(
        generates && key.json_pointer().is_some(),
        "key.missing",
        "cannot generate a key that belongs in the body",
        r#"use "reject" or "pass", or switch `key.json_pointer` off with """#,
    );
    refuse_if(
        generates && !key.accepts_uuids(),
        "key.missing",
        "generates UUIDs, which this route would refuse on a retry",
        "let `key.pattern` match lower-case UUIDs, and `key.max_length` be 36 or more",
    );
    refuse_if(
        scope.required && scope.sources.is_empty(),
        "scope.required",
        "would refuse every request, because `scope.sources` is empty",
        "add a source, or set it to false",
    );
    refuse_if(
        scope.has_unreachable_source(),
        "scope.sources",
        "lists a source after `ip`, which every network client has",
        "put `ip` last",
    );
    for (setting, sources) in [("scope.sources", &scope.sources), ("scope.with", &scope.with)] {
        refuse_if(
            sources.iter().any(changes_on_retry),
            setting,
            "lists a value that changes between attempts, so a retry would be a new caller and run again",
            "remove it; `ip` is the client's address without its port",
        );
    }
    refuse_if(
        !fingerprint.reads_body()
            && !key.parts.has_whole_body()
            && !fingerprint.ignore_json.is_empty(),
        "fingerprint.ignore_json",
        "has no effect while `fingerprint.body` is false",
        "set it to [], or compare the body",
    );
    refuse_if(
        !key.in_body()
            && key.parts.is_empty()
            && fingerprint.headers.iter().any(|name| key.headers.contains(name)),
        "fingerprint.headers",
        "names the key's own header, so another spelling of one key would get 422",
        "remove it: the key is part of the record id already",
    );
    refuse_if(
        fingerprint.headers.iter().any(|name| PER_ATTEMPT_HEADERS.contains(&name.as_str())),
        "fingerprint.headers",
        "names a request id or trace header, which changes, so every retry would get 422",
        "remove that header",
    );
    refuse_if(
        settings.drops_header("content-encoding"),
        "drop_headers",
        "names Content-Encoding, without which a compressed replay cannot be read",
        "remove that header",
    );
    refuse_if(
        settings.forward.cluster.as_ref() == Some(&ledger.cluster),
        "forward.cluster",
        "is the ledger's cluster",
        "name the backend's cluster, or that of the internal listener that holds the routes",
    );
    refuse_if(
        key.headers
            .iter()
            .chain(&settings.forward.key_header)
            .any(|name| settings.forward.headers.covers(name)),
        "forward.headers",
        "names a header that carries the key",
        "choose another name",
    );
    refuse_if(
        settings.labels.sources().count() > MAX_LABELS,
        "labels",
        "has more than four, with those that it inherits",
        r#"switch one off with """#,
    );
    refuse_if(
        settings.labels.sources().any(|(_, source)| labels::is_private(source, settings)),
        "labels",
        "has a source that may hold a credential or the key, and labels are stored readable",
        "use a header or a claim that only names the caller, such as header:x-tenant-id",
    );
    refuse_if(
        settings.grpc && !settings.forward.is_detached(),
        "grpc",
        "needs the filter to make the call itself",
        "set `forward.cluster` to the backend's cluster",
    );
    refuse_if(
        lookup.path.is_some() && lookup.cluster.is_none() && !settings.forward.is_detached(),
        "lookup.cluster",
        "is missing, and an inline route has no `forward.cluster` to ask instead",
        "name the backend's cluster",
    );
    refuse_if(
        lookup.cluster.as_ref() == Some(&ledger.cluster),
        "lookup.cluster",
        "is the ledger's cluster",
        "name the backend's cluster",
    );
    refuse_if(
        !fingerprint.path && lookup.path.iter().any(|it| it.names_from_route().next().is_some()),
        "lookup.path",
        "takes a value from the retry's path, which need not be the first attempt's",
        "set `fingerprint.path` to true, or use only {key}",
    );
    refuse_if(
        lookup.absent_statuses.iter().any(|status| lookup.found_statuses.contains(status)),
        "lookup.absent_statuses",
        "shares a status with `lookup.found_statuses`",
        "keep it in one of the two",
    );
    for (setting, statuses) in [
        ("lookup.found_statuses", &lookup.found_statuses),
        ("lookup.absent_statuses", &lookup.absent_statuses),
    ] {
        refuse_if(
            statuses.iter().any(|status| matches!(status, 401 | 403 | 408 | 429 | 500..)),
            setting,
            "lists 401, 403, 408, 429 or a 5xx, which say that the lookup itself failed",
            "list only what the lookup's handler answers, or have it send Idempotency-Outcome",
        );
    }
    for (setting, size) in [
        ("max_request_bytes", settings.max_request_bytes),
        ("max_response_bytes", settings.max_response_bytes),
    ] {
        refuse_if(
            size > limits.max_buffered_bytes,
            setting,
            "is more than a worker may hold in all",
            "lower it, or raise `limits.max_buffered_bytes`",
        );
    }
    found
}
