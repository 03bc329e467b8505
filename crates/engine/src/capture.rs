//! Copies a response for the ledger. It is stored whole or not at all.

use std::rc::Rc;

use bytes::Bytes;
use ledger_protocol::{Header, Response};
use policy::config::Settings;
use policy::headers::Headers;
use policy::replay::Recipient;
use policy::reply;

use super::budget::{Account, Charge};
use super::settle::Settlement;

pub(super) struct Capture {
    status: u16,
    headers: Vec<Header>,
    body: Vec<u8>,
    declared: Option<usize>,
    limit: usize,
    /// Absent once the response has outgrown its limit or the worker's.
    charge: Option<Charge>,
}

impl Capture {
    pub fn start(
        head: &Headers,
        settings: &Settings,
        recipient: &Recipient,
        account: &Account,
    ) -> Self {
        let mut headers = reply::storable(head, settings);
        headers.extend(recipient.stored_header());
        let mut declared = head.number("content-length");
        if let Some(length) = recipient.stated_length(head) {
            headers.push(length);
            declared = Some(0);
        }
        let limit = settings.max_response_bytes;
        Self {
            status: head.number(":status").unwrap_or_default(),
            headers,
            body: Vec::new(),
            declared,
            limit,
            charge: account.hold_response(head.byte_size()).filter(|_| declared <= Some(limit)),
        }
    }

    /// The response as it will be stored, but without its body.
    pub fn head(&self) -> Response {
        Response {
            status: self.status,
            payload: reply::payload(self.headers.clone(), Bytes::new()),
        }
    }

    pub fn has_given_up(&self) -> bool {
        self.charge.is_none()
    }

    pub fn add(mut self, chunk: &[u8]) -> Self {
        if self.make_room(chunk.len()) {
            self.body.extend_from_slice(chunk);
        }
        self
    }

    pub fn add_trailers(mut self, trailers: &Headers, settings: &Settings) -> Self {
        self.headers.extend(reply::storable(trailers, settings));
        self
    }

    pub fn finish(mut self) -> Settlement {
        let body = std::mem::take(&mut self.body).into();
        self.complete(body)
    }

    /// The stream ended early. A client that counts bytes may leave before the trailers, with a
    /// response that is whole.
    pub fn cut_short(mut self) -> Settlement {
        self.charge.take_if(|_| self.declared != Some(self.body.len()));
        self.finish()
    }

    /// For a body that came in one piece. Gives it back as a view of the payload, so that the worker
    /// holds it once.
    pub fn whole(mut self, body: Bytes) -> (Settlement, Bytes) {
        self.make_room(body.len());
        let settlement = self.complete(body.clone());
        let body =
            match &settlement {
                Settlement::Complete {
                    response: Response { payload: Some(payload), .. }, ..
                } if payload.ends_with(&body) => payload.slice(payload.len() - body.len()..),
                _ => body,
            };
        (settlement, body)
    }

    fn make_room(&mut self, bytes: usize) -> bool {
        let fits = self.body.len() + bytes <= self.limit;
        self.charge.take_if(|charge| !fits || !charge.add_response(bytes));
        self.charge.is_some()
    }

    fn complete(self, body: Bytes) -> Settlement {
        let payload = self.charge.as_ref().and_then(|_| reply::payload(self.headers, body));
        let charge = self.charge.filter(|_| payload.is_some()).map(Rc::new);
        Settlement::Complete { response: Response { status: self.status, payload }, charge }
    }
}
