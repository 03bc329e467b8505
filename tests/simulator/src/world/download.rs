//! A response on its way through the filter. The client has it as soon as it can tell that it is
//! whole, which under `Content-Length` is before the stream ends.

use std::collections::VecDeque;

use idempotency_filter::envoy::Flow;
use policy::headers::Headers;

use super::World;
use super::stream::Part;
use crate::fault::Fault;
use crate::history::{Message, RequestId};
use crate::policy::Placement;

/// The listener's buffer limit, as small as gateways set it.
const LARGEST_PAUSE: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    CutOff,
}

pub struct Download {
    /// What Envoy has yet to show. If the last part does not end the stream, it is cut off.
    parts: VecDeque<Part>,
    /// The status and headers, as the filter has left them.
    head: Message,
    has_passed_head: bool,
    /// The body as the filter has left it, of which only `passed` bytes have gone on.
    body: Vec<u8>,
    passed: usize,
    /// How much of the body the filter has been shown.
    shown: usize,
    ended: bool,
    /// Nothing more is shown until the filter resumes the response.
    suspended: bool,
}

impl Download {
    pub fn set_headers(&mut self, mut headers: Headers) {
        self.head.status = headers.number(":status").expect("a response has a status");
        headers.remove_where(|name| name == ":status");
        self.head.headers = headers;
    }
}

impl World {
    /// Before the router, the filter sees its own reply too, and must not hold it. After the router,
    /// the reply goes straight to the client, and ends every try.
    pub(super) fn reply_locally(&mut self, id: RequestId, message: Message) {
        if self.streams[id].closed {
            return;
        }
        let request = &mut self.history.requests[id];
        request.delivery.is_local_reply = true;
        if request.placement != Placement::StandIn {
            let (mut headers, end) = (message.headers.clone(), message.body.is_empty());
            headers.push(":status", message.status.to_string());
            headers.push("content-length", message.body.len().to_string());
            let flow = self.show(id, &[], |filter, stream, host| {
                filter.response_headers(stream, headers, end, host)
            });
            assert!(flow == Flow::Continue, "the filter holds its own reply to request {id}");
        }
        self.end_routing_with(id);
        self.receive(id, message);
        self.close(id);
    }

    /// The parts in which Envoy shows a response.
    pub(super) fn response_parts(&mut self, response: &Message, ending: Ending) -> VecDeque<Part> {
        let mut parts = self.split(response.head(), response.body.clone());
        if ending == Ending::CutOff && parts.len() > 1 {
            parts.truncate(1 + self.dice.below(parts.len() - 1));
        }
        parts
    }

    pub(super) fn start_download(&mut self, id: RequestId, head: Message, parts: VecDeque<Part>) {
        self.streams[id].download = Some(Download {
            parts,
            head,
            has_passed_head: false,
            body: Vec::new(),
            passed: 0,
            shown: 0,
            ended: false,
            suspended: false,
        });
        self.download(id);
    }

    fn download(&mut self, id: RequestId) {
        if self.streams[id].closed {
            return;
        }
        let download = self.downloading(id);
        let Some(part) = download.parts.pop_front() else { return self.close(id) };
        // Envoy shows what is paused again, with the new chunk after it.
        let mut buffer = download.body[download.passed..].to_vec();
        if let Part::Chunk { bytes, .. } = &part {
            buffer.extend_from_slice(bytes);
        }
        let counted_bytes = self.workers[self.history.requests[id].worker].counted_bytes();
        let flow = self.show(id, &buffer, |filter, stream, host| match &part {
            Part::Headers { headers, end } => {
                filter.response_headers(stream, headers.clone(), *end, host)
            }
            Part::Chunk { end, .. } => filter.response_body(stream, buffer.len(), *end, host),
            Part::Trailers => filter.response_trailers(stream, Headers::default(), host),
        });
        let delivery = &mut self.history.requests[id].delivery;
        if let Flow::ContinueWith(reply) = &flow
            && delivery.reached_stub
        {
            delivery.waited_in_vm.get_or_insert((reply.len(), counted_bytes));
        }
        if flow == Flow::Reset {
            return self.close(id);
        }
        if matches!(&part, Part::Chunk { bytes, end: true } if bytes.len() > LARGEST_PAUSE) {
            self.history.requests[id].unpausable_end = true;
        }
        let download = self.downloading(id);
        if let Part::Chunk { bytes, .. } = &part {
            download.shown += bytes.len();
        }
        download.ended = part.is_last();
        if let Flow::ContinueWith(bytes) | Flow::PauseWith(bytes) = &flow {
            assert_eq!(download.passed, download.body.len(), "request {id} loses paused bytes");
            download.body.extend_from_slice(bytes);
        } else if let Part::Chunk { bytes, .. } = &part {
            download.body.extend_from_slice(bytes);
        }
        let paused = matches!(flow, Flow::Pause | Flow::PauseWith(_));
        let fits = !paused || download.body.len() - download.passed <= LARGEST_PAUSE;
        assert!(fits, "request {id} overflows Envoy's buffer");
        download.suspended = flow == Flow::PauseAll;
        let (ended, suspended) = (download.ended, download.suspended);
        let from_backend = download.head.source().is_some();
        let counted = download.head.headers.number("content-length") == Some(download.shown);
        let stream = &self.streams[id];
        assert!(!ended || !stream.holds_request_end, "Envoy crashes as the response to {id} ends");
        if stream.went_inline {
            self.history.requests[id].received_whole = (ended || counted) && from_backend;
        }
        if !paused && !suspended {
            self.pass_on(id);
        }
        if !ended && !suspended {
            self.download_later(id);
        }
    }

    pub(super) fn resume(&mut self, id: RequestId) {
        if self.streams[id].closed {
            return;
        }
        let download = self.downloading(id);
        let suspended = std::mem::take(&mut download.suspended);
        assert!(suspended || download.ended, "request {id} is resumed in mid-body");
        self.pass_on(id);
        if suspended {
            self.download_later(id);
        }
    }

    fn download_later(&mut self, id: RequestId) {
        // Envoy reads no more of a response while its client's connection is full.
        let is_slow =
            self.history.requests[id].delivery.reached_stub && self.strikes(Fault::SlowClient);
        let delay = self.dice.span(if is_slow { 2000 } else { 30 });
        self.on(self.history.requests[id].worker, delay, move |world| world.download(id));
    }

    fn pass_on(&mut self, id: RequestId) {
        let download = self.downloading(id);
        if !download.has_passed_head {
            download.has_passed_head = true;
            let status = download.head.status;
            if !self.route_response(id, status) {
                return;
            }
        }
        let download = self.downloading(id);
        download.passed = download.body.len();
        let Download { head, body, ended, .. } = &*download;
        let counted = head.headers.number("content-length") == Some(body.len());
        let ended = *ended;
        if ended || counted || head.status == 204 {
            let message = Message { body: body.clone().into(), ..head.clone() };
            self.receive(id, message);
        }
        // A client that has counted to the end may leave at once.
        if ended || (counted && self.dice.percent(30)) {
            self.close(id);
        }
    }

    fn downloading(&mut self, id: RequestId) -> &mut Download {
        self.streams[id].download.as_mut().expect("a response has begun")
    }
}
