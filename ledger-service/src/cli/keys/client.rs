//! Calls to the operator's routes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ledger_protocol::RecordId;
use ledger_protocol::limits::MAX_PAYLOAD_BYTES;
use ledger_protocol::wire::TOKEN_HEADER;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Serialize;
use serde_json::Value;
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::Url;

use crate::cli::security::secrets;
use crate::http::changes::{ChangesReply, ChangesRequest, DeleteParams, ResolveRequest};
use crate::http::records::{ListParams, PageJson, RecordJson};
use crate::http::server::crypto_provider;
use crate::http::{ProblemJson, ResponseJson};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// JSON may spell each byte of the largest response with six.
const MAX_RESPONSE_JSON_BYTES: u64 = 7 * MAX_PAYLOAD_BYTES as u64;

#[derive(clap::Args)]
#[command(next_help_heading = "Ledger")]
pub struct Connection {
    /// The ledger's admin listener
    #[arg(long, global = true, env = "IDEMPOTENCY_LEDGER_ADMIN_URL", value_name = "URL")]
    #[arg(default_value = "http://127.0.0.1:7071")]
    admin_url: String,
    /// The operator's bearer token. Of several, the first is sent
    #[arg(long, global = true, env = "IDEMPOTENCY_LEDGER_OPERATOR_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    operator_token: Option<String>,
    /// A token that only reads, sent if there is no operator's
    #[arg(long, global = true, env = "IDEMPOTENCY_LEDGER_VIEWER_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    viewer_token: Option<String>,
    /// The header that carries it. A mesh's JWT policy reads only the first
    #[arg(long, global = true, env = "IDEMPOTENCY_LEDGER_TOKEN_HEADER", value_name = "NAME")]
    #[arg(default_value = "authorization", value_parser = ["authorization", TOKEN_HEADER])]
    #[arg(ignore_case = true)]
    token_header: String,
    /// Trust the certificate authorities in this PEM file, in place of the public ones
    #[arg(long, global = true, env = "IDEMPOTENCY_LEDGER_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl Connection {
    pub fn open(self) -> anyhow::Result<Client> {
        let text = self.admin_url.trim();
        let scheme = if text.contains("://") { "" } else { "http://" };
        let base = Url::parse(&format!("{scheme}{text}")).context("--admin-url is not a URL")?;
        ensure!(
            matches!(base.scheme(), "http" | "https") && !base.authority().contains('@'),
            "--admin-url is http://HOST:PORT or https://HOST:PORT, without credentials"
        );
        let mut tokens = secrets("--operator-token", self.operator_token.as_slice())?;
        tokens.extend(secrets("--viewer-token", self.viewer_token.as_slice())?);
        let roots = self.ca_cert.as_deref().map_or(Ok(RootCerts::WebPki), authorities)?;
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto_provider());
        let config = Agent::config_builder()
            .tls_config(tls.root_certs(roots).build())
            .http_status_as_error(false)
            // The token goes to the address that was named, and to no other.
            .proxy(None)
            .max_redirects(0)
            .timeout_global(Some(CALL_TIMEOUT));
        let scheme =
            if self.token_header.eq_ignore_ascii_case(TOKEN_HEADER) { "" } else { "Bearer " };
        let credentials =
            tokens.first().map(|token| (self.token_header, format!("{scheme}{token}")));
        Ok(Client { agent: config.build().into(), base, credentials })
    }
}

fn authorities(file: &Path) -> anyhow::Result<RootCerts> {
    let found: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read --ca-cert {}", file.display()))?;
    ensure!(!found.is_empty(), "--ca-cert {} holds no PEM certificate", file.display());
    Ok(found.iter().map(|der| Certificate::from_der(der).to_owned()).into())
}

pub struct Client {
    agent: Agent,
    base: Url,
    /// A header and its value.
    credentials: Option<(String, String)>,
}

impl Client {
    /// Follows a scan to its end, or until it has found `enough` records.
    pub fn scan(&self, mut params: ListParams, enough: usize) -> anyhow::Result<Vec<RecordJson>> {
        // A store may show one record on several pages.
        let mut found = BTreeMap::new();
        loop {
            let page: PageJson =
                self.call(Method::GET, "records", &params, Vec::new())?.read_json()?;
            found.extend(page.records.into_iter().map(|it| (it.record.clone(), it)));
            params.cursor = page.next;
            if params.cursor.is_none() || found.len() >= enough {
                return Ok(found.into_values().collect());
            }
        }
    }

    pub fn show(&self, id: &RecordId) -> anyhow::Result<RecordJson> {
        Ok(self.call(Method::GET, &format!("records/{id}"), (), Vec::new())?.read_json()?)
    }

    pub fn response(&self, id: &RecordId) -> anyhow::Result<ResponseJson> {
        let body = self.call(Method::GET, &format!("records/{id}/response"), (), Vec::new())?;
        let json = body.into_with_config().limit(MAX_RESPONSE_JSON_BYTES).read_to_vec()?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub fn resolve(&self, id: &RecordId, request: &ResolveRequest) -> anyhow::Result<()> {
        self.call(
            Method::POST,
            &format!("records/{id}/resolve"),
            (),
            serde_json::to_vec(request)?,
        )?;
        Ok(())
    }

    pub fn delete(&self, id: &RecordId, params: &DeleteParams) -> anyhow::Result<()> {
        self.call(Method::DELETE, &format!("records/{id}"), params, Vec::new()).map(drop)
    }

    /// Returns the refusal of each change, or `None` for one that was made.
    pub fn change(&self, request: &ChangesRequest) -> anyhow::Result<Vec<Option<ProblemJson>>> {
        let ChangesReply { refusals } =
            self.call(Method::POST, "changes", (), serde_json::to_vec(request)?)?.read_json()?;
        ensure!(refusals.len() == request.changes.len(), "the ledger did not answer every change");
        Ok(refusals)
    }

    fn call(
        &self,
        method: Method,
        path: &str,
        query: impl Serialize,
        body: Vec<u8>,
    ) -> anyhow::Result<Body> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v1/{path}", self.base.path().trim_end_matches('/')));
        for (name, value) in serde_json::to_value(query)?.as_object().into_iter().flatten() {
            let text = match value {
                Value::Null => continue,
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            url.query_pairs_mut().append_pair(name, &text);
        }
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some((name, value)) = &self.credentials {
            request = request.header(name, value);
        }
        let unreachable = || format!("no answer from the admin listener at {}", self.base);
        let reply = self.agent.run(request.body(body)?).with_context(unreachable)?;
        let (status, mut body) = (reply.status(), reply.into_body());
        if status.is_success() {
            return Ok(body);
        }
        let Ok(ProblemJson { code, detail, .. }) = body.read_json() else {
            bail!("{} answered {status}, and is not a ledger's admin listener", self.base);
        };
        match code.as_str() {
            "unauthorized" | "forbidden" => bail!("{detail}: check --operator-token"),
            "attempt-changed" => bail!("{detail} with --attempt and --reserved-at"),
            "no-route" => bail!("{} is not the admin listener: check --admin-url", self.base),
            _ => bail!(detail),
        }
    }
}
