//! A route's `errors`: the status, headers and body that each refusal is sent with.

#[cfg(test)]
mod tests;

use ledger_protocol::RecordId;

use super::{Code, Problem};
use crate::http::Headers;
use crate::reply::Reply;
use crate::settings::{Errors, Facts};

impl Errors {
    pub fn reply(&self, problem: &Problem, record: Option<&RecordId>) -> Reply {
        let mut problem = problem.clone();
        if let (Code::FingerprintMismatch, Some(advice)) = (problem.code, &self.mismatch_advice) {
            problem.detail = format!("{} {advice}", problem.detail).into();
        }
        let (code, usual_status, _) = problem.code.parts();
        let own = self.codes.get(code);
        let status = own.and_then(|own| own.status).unwrap_or(usual_status);
        let record = record.map(RecordId::to_string);
        let template = own.and_then(|own| own.template.as_ref()).or(self.template.as_ref());
        let (usual_type, body) = match template {
            Some(template) => {
                let record = record.as_deref().unwrap_or_default();
                let facts = Facts { code, detail: &problem.detail, status, record };
                ("application/json", template.render(&facts))
            }
            None => ("application/problem+json", problem.document(status, record)),
        };

        let content_type = self.content_type.as_deref().unwrap_or(usual_type);
        let mut headers = Headers::from_iter([("content-type", content_type)]);
        match problem.code {
            Code::InFlight | Code::LedgerUnavailable | Code::JwksUnavailable | Code::Overloaded => {
                headers.push("retry-after", problem.retry_after.unwrap_or(1).to_string());
            }
            Code::TokenInvalid => {
                headers.push("www-authenticate", r#"Bearer error="invalid_token""#)
            }
            _ => {}
        }
        self.headers.apply(&mut headers);
        if let Some(own) = own {
            own.headers.apply(&mut headers);
        }
        let body = if matches!(status, 204 | 205 | 304) { Vec::new() } else { body };
        Reply { status, headers, body: body.into() }
    }
}
