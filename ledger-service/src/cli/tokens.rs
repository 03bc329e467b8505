//! Where tokens come from: flags, and files that are read again while the ledger serves. No message
//! here quotes a line of a file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use anyhow::{Context, bail, ensure};
use clap::builder::BoolishValueParser;

use super::follow;
use super::security::secrets;
use crate::http::{Access, Role, Token, Tokens};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct FilterTokens {
    /// A bearer token that filters may use. Repeat it, or separate several with commas
    #[arg(
        long,
        env = "IDEMPOTENCY_LEDGER_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    token: Vec<String>,
    /// Filters' tokens, as lines of 'NAME TOKEN'. The file is read again when it changes
    #[arg(long, env = "IDEMPOTENCY_LEDGER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve --listen without a token: whoever reaches it may read and forge stored responses
    #[arg(long, env = "IDEMPOTENCY_LEDGER_ALLOW_UNAUTHENTICATED")]
    #[arg(value_parser = BoolishValueParser::new())]
    allow_unauthenticated: bool,
}

#[derive(Clone, clap::Args)]
pub struct Sources {
    /// Absent for a ledger inside another program, which opens no port for filters.
    #[arg(skip)]
    pub(super) filters: Option<FilterTokens>,
    /// A bearer token that operators may use. Repeat it, or separate several with commas
    #[arg(long, env = "IDEMPOTENCY_LEDGER_OPERATOR_TOKEN", hide_env_values = true)]
    #[arg(value_name = "TOKEN", allow_hyphen_values = true)]
    operator_token: Vec<String>,
    /// A bearer token that may only read records. Repeat it, or separate several with commas
    #[arg(long, env = "IDEMPOTENCY_LEDGER_VIEWER_TOKEN", hide_env_values = true)]
    #[arg(value_name = "TOKEN", allow_hyphen_values = true)]
    viewer_token: Vec<String>,
    /// Operators' tokens, as lines of 'NAME TOKEN'. The file is read again when it changes. Each
    /// change to a record is logged with its author's name
    #[arg(long, env = "IDEMPOTENCY_LEDGER_OPERATOR_TOKEN_FILE", value_name = "FILE")]
    operator_token_file: Option<PathBuf>,
    /// The same for viewers
    #[arg(long, env = "IDEMPOTENCY_LEDGER_VIEWER_TOKEN_FILE", value_name = "FILE")]
    viewer_token_file: Option<PathBuf>,
    /// Serve the record routes without a token: whoever reaches them may resolve and delete records
    #[arg(long, env = "IDEMPOTENCY_LEDGER_ALLOW_UNAUTHENTICATED_OPERATORS")]
    #[arg(value_parser = BoolishValueParser::new())]
    allow_unauthenticated_operators: bool,
}

impl Sources {
    fn each(&self) -> [(Role, &'static str, &[String], Option<&Path>); 3] {
        let (tokens, file) = match &self.filters {
            Some(filters) => (filters.token.as_slice(), filters.token_file.as_deref()),
            None => (&[][..], None),
        };
        [
            (Role::Filter, "--token", tokens, file),
            (
                Role::Operator,
                "--operator-token",
                &self.operator_token,
                self.operator_token_file.as_deref(),
            ),
            (Role::Viewer, "--viewer-token", &self.viewer_token, self.viewer_token_file.as_deref()),
        ]
    }

    /// A role without any token is then taken for a secret that failed to arrive.
    pub fn at_start(&self) -> anyhow::Result<Tokens> {
        let tokens = self.read()?;
        for (role, flag, _, file) in self.each() {
            let is_held = tokens.known.iter().any(|token| token.role == role);
            ensure!(is_held || file.is_none(), "{flag}-file holds no token");
        }
        ensure!(
            self.filters.is_none() || tokens.operations != Access::Closed,
            "filters need a token: set --token or IDEMPOTENCY_LEDGER_TOKEN to a secret, such as \
             the output of `openssl rand -hex 32`, and give the filters the same one. If something \
             else authorises the ledger's callers, pass --allow-unauthenticated"
        );
        if tokens.records == Access::Closed {
            tracing::info!(
                "the record routes are closed, so `keys` needs an --operator-token here"
            );
        }
        Ok(tokens)
    }

    fn read(&self) -> anyhow::Result<Tokens> {
        let without_tokens = |is_allowed| if is_allowed { Access::Open } else { Access::Closed };
        let mut tokens = Tokens {
            known: Vec::new(),
            operations: without_tokens(
                self.filters.as_ref().is_some_and(|it| it.allow_unauthenticated),
            ),
            records: without_tokens(self.allow_unauthenticated_operators),
        };
        let mut holders = HashMap::new();
        for (role, flag, values, file) in self.each() {
            if file.is_some() || !values.is_empty() {
                match role {
                    Role::Filter => tokens.operations = Access::ByToken,
                    Role::Operator | Role::Viewer => tokens.records = Access::ByToken,
                }
            }
            let named = file.map(|file| {
                read_file(role, file)
                    .with_context(|| format!("cannot use {flag}-file {}", file.display()))
            });
            // Of two equal tokens the first counts, so named tokens go before unnamed ones.
            for token in named.transpose()?.unwrap_or_default() {
                if let Some((earlier, name)) =
                    holders.insert(token.digest, (flag, token.name.clone()))
                {
                    ensure!(earlier == flag, "{flag} must differ from every {earlier}");
                    ensure!(name == token.name, "two names in {flag}-file share a token");
                }
                tokens.known.push(token);
            }
            for token in secrets(flag, values)?.into_iter().map(|it| Token::new(role, None, it)) {
                let (earlier, _) =
                    holders.entry(token.digest).or_insert((flag, token.name.clone()));
                ensure!(*earlier == flag, "{flag} must differ from every {earlier}");
                tokens.known.push(token);
            }
        }
        Ok(tokens)
    }

    /// Keeps `current` as the files have it. While they cannot be used, it stays as it was.
    pub async fn follow(&self, current: &RwLock<Tokens>) {
        if self.each().iter().all(|(.., file)| file.is_none()) {
            return std::future::pending().await;
        }
        let initial = current.read().unwrap_or_else(PoisonError::into_inner).clone();
        let sources = self.clone();
        let apply = |found: anyhow::Result<Tokens>| match found {
            Ok(tokens) => {
                let count = tokens.known.len();
                *current.write().unwrap_or_else(PoisonError::into_inner) = tokens;
                tracing::info!(count, "the tokens have changed");
            }
            Err(error) => tracing::error!(%error, "keeping the earlier tokens"),
        };
        follow(initial, move || sources.read(), apply).await;
    }
}

fn read_file(role: Role, file: &Path) -> anyhow::Result<Vec<Token>> {
    ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, "it has more than 1 MiB");
    let (text, mut tokens) = (std::fs::read_to_string(file)?, Vec::new());
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let (name, secret) = match words.collect::<Vec<_>>()[..] {
            [] => continue,
            // A lone word may be a name whose token is missing, and must not become a token itself.
            [_] => bail!("line {number} has one word: write NAME TOKEN"),
            [name, secret] | [name, "=" | ":", secret] => (name.trim_end_matches(':'), secret),
            _ => bail!("line {number} has too many words: write NAME TOKEN"),
        };
        let is_printable = secret.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',');
        ensure!(
            is_printable,
            "the token on line {number} must be printable ASCII, without a comma"
        );
        ensure!(!matches!(secret, "=" | ":"), "line {number} has no token");
        tokens.push(Token::new(role, Some(name), secret));
    }
    Ok(tokens)
}
