//! What [`crate::streaming`] needs of a flight, so that a retry can join a response that is still
//! arriving.

use ledger_protocol::Response;
use policy::headers::Headers;
use policy::reply::Reply;

use super::{Flight, Phase};
use crate::ResponseEnd;
use crate::handler::{Context, Step};
use crate::stats::{Disposition, Event};

impl Flight {
    pub fn is_reserving(&self) -> bool {
        matches!(self.phase, Phase::Reserving(_))
    }

    /// Whether a response is arriving that will be stored, unless it breaks off or grows too large.
    pub fn is_capturing(&self) -> bool {
        matches!(self.phase, Phase::Capturing(_))
    }

    /// The status and headers of that response, as the ledger will have them.
    pub fn head_to_store(&self) -> Option<Response> {
        if let Phase::Capturing(capture) = &self.phase { Some(capture.head()) } else { None }
    }

    /// Where this request's client will see the end of a response with these headers.
    pub fn response_end(&self, head: &Headers) -> ResponseEnd {
        if self.recipient.gets_no_body(head.number(":status").unwrap_or_default()) {
            return ResponseEnd::REACHED;
        }
        ResponseEnd::after(head)
    }

    /// The headers that a replay of `stored` would have for this request. There are none if it would
    /// get no replay, or one whose body is not the stored one.
    pub fn head_of_replay(&self, stored: Response) -> Option<Reply> {
        let head = Reply::replay(stored.status, stored.payload?).ok()?;
        if self.recipient.may_change_body(&head) {
            return None;
        }
        self.recipient.fit(&self.settings, head).ok()
    }

    /// Ends a flight that was reserving, because its client has joined another request's response.
    pub fn joined(&mut self, cx: &mut Context<'_>) {
        cx.report.stats.event(Event::Joined);
        self.accept(Disposition::Replayed, cx);
        self.phase = cx.then(Step::Withdraw, Phase::Over);
    }
}
