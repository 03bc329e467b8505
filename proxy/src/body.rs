//! The bodies that the proxy sends, in either direction.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use engine::{Piece, Reader};
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::body::{Body as HttpBody, Frame, SizeHint};

use crate::message;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Body = Pin<Box<dyn HttpBody<Data = Bytes, Error = Error>>>;

type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// A body that keeps `guard` until it has been sent or given up.
pub fn holding(
    body: impl HttpBody<Data = Bytes, Error: Into<Error>> + 'static,
    guard: impl Sized + 'static,
) -> Body {
    Box::pin(body.map_err(move |error| {
        let _kept_by_this_closure = &guard;
        error.into()
    }))
}

/// A body that is at hand. With trailers it has no stated length, since HTTP/1.1 then needs chunks.
pub fn whole(data: Bytes, trailers: HeaderMap) -> Body {
    if trailers.is_empty() {
        return Box::pin(Full::new(data).map_err(Into::into));
    }
    let frames = [Frame::data(data), Frame::trailers(trailers)].map(Ok::<_, Error>);
    Box::pin(http_body_util::StreamBody::new(futures_util::stream::iter(frames)))
}

/// A response's body as the engine releases it.
pub struct Streamed(pub Reader);

impl HttpBody for Streamed {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        Poll::Ready(match ready!(self.0.poll_piece(context)) {
            Piece::Data(data) => Some(Ok(Frame::data(data))),
            Piece::Trailers(trailers) => Some(Ok(Frame::trailers(message::header_map(trailers)))),
            Piece::End => None,
            Piece::Broken => Some(Err("the response broke off".into())),
        })
    }
}

/// A body that shows each of its frames as it passes, and then `None` if it ends whole.
pub struct Inspected<F> {
    body: Body,
    show: F,
    has_ended: bool,
}

impl<F: FnMut(Option<&Frame<Bytes>>)> Inspected<F> {
    pub fn new(body: Body, mut show: F) -> Self {
        // hyper does not poll a body that says that it has ended.
        let has_ended = body.is_end_stream();
        if has_ended {
            show(None);
        }
        Self { body, show, has_ended }
    }
}

impl<F: FnMut(Option<&Frame<Bytes>>) + Unpin> HttpBody for Inspected<F> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let next = ready!(self.body.as_mut().poll_frame(context));
        let ends = match &next {
            Some(Ok(frame)) => {
                (self.show)(Some(frame));
                frame.is_trailers() || self.size_hint().exact() == Some(0) || self.is_end_stream()
            }
            Some(Err(_)) => false,
            None => true,
        };
        if ends && !std::mem::replace(&mut self.has_ended, true) {
            (self.show)(None);
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
