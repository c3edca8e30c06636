//! Where a connection stands between one request and the next.
//!
//! hyper has one timeout for a slow head and for an idle connection, and answers bad HTTP with an empty
//! body. Watching its reads and writes lets us time the two apart, and put a real refusal in its place.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::clock::{self, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Connected, and nothing has arrived.
    Silent,
    /// Part of a request's head has arrived.
    Head,
    Answering,
    /// The reply is being written.
    Replying,
    Idle,
    /// hyper found the request malformed, and its own reply was held back.
    Rejected,
}

pub struct Progress(Mutex<(Phase, Instant)>);

impl Progress {
    pub fn new() -> Self {
        Self(Mutex::new((Phase::Silent, clock::instant())))
    }

    /// The phase, and since when it has been timed.
    pub fn get(&self) -> (Phase, Instant) {
        *self.0.lock()
    }

    pub fn enter(&self, phase: Phase, now: Instant) {
        *self.0.lock() = (phase, now);
    }
}

pub struct Watched<'a> {
    pub stream: &'a mut TcpStream,
    pub progress: &'a Progress,
}

impl AsyncRead for Watched<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut *self.stream).poll_read(context, buffer))?;
        if buffer.filled().len() > before {
            match &mut *self.progress.0.lock() {
                (phase @ Phase::Silent, _) => *phase = Phase::Head,
                state @ (Phase::Idle, _) => *state = (Phase::Head, clock::instant()),
                _ => {}
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let (phase @ (Phase::Head | Phase::Idle), _) = &mut *self.progress.0.lock()
            && bytes.starts_with(b"HTTP/1.")
        {
            *phase = Phase::Rejected;
            return Poll::Ready(Ok(bytes.len()));
        }
        Pin::new(&mut *self.stream).poll_write(context, bytes)
    }

    /// hyper flushes once it has written all that it had. A socket itself has nothing to flush.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let (phase @ Phase::Replying, _) = &mut *self.progress.0.lock() {
            *phase = Phase::Idle;
        }
        Poll::Ready(Ok(()))
    }

    /// The stream's owner closes it, perhaps after some last words.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
