//! What IMDS said, sorted into answers and passing faults.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use imds_broker_proto::refusal::{Refusal, Throttle};
use serde::Deserialize;

/// A reply that IMDS would give again: a success or a definite refusal.
#[derive(Clone)]
pub struct Answer {
    pub status: StatusCode,
    pub content_type: Option<HeaderValue>,
    pub body: Bytes,
}

/// The body of a refusal on an identity route.
#[derive(Clone, Debug, Deserialize)]
pub struct Complaint {
    pub error: String,
    #[serde(default)]
    pub error_description: String,
}

/// No answer, for now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Throttled(Throttle),
    /// A clause about IMDS, such as "IMDS answered with status 500".
    Unavailable(Arc<str>),
}

impl Fault {
    pub fn unavailable(clause: impl std::fmt::Display) -> Self {
        Self::Unavailable(format!("IMDS {clause}").into())
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Throttled(cause) => Self::Throttled(cause),
            Fault::Unavailable(cause) => Self::UpstreamUnavailable(cause.to_string()),
        }
    }
}

impl Answer {
    /// While IMDS is updating it answers 410, and on its identity routes also 404.
    pub(super) fn of(response: Response<Bytes>, identity_route: bool) -> Result<Self, Fault> {
        let (mut head, body) = response.into_parts();
        let is_passing =
            matches!(head.status.as_u16(), 408 | 410) || (head.status == 404 && identity_route);
        if head.status == StatusCode::TOO_MANY_REQUESTS {
            Err(Fault::Throttled(Throttle::Imds))
        } else if head.status.is_success() || (head.status.is_client_error() && !is_passing) {
            Ok(Self {
                status: head.status,
                content_type: head.headers.remove(header::CONTENT_TYPE),
                body,
            })
        } else {
            Err(Fault::unavailable(format_args!("answered with status {}", head.status.as_u16())))
        }
    }
}
