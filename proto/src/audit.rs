//! A line of the audit log.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::identity::{Names, Selector};
use crate::policy::{IdentityType, SensitiveRoute};
use crate::refusal::Reason;
use crate::request::Route;

pub const SCHEMA: &str = "imds-broker.io/audit/v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    Audit,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
        })
    }
}

/// One decision about one pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub schema: String,
    pub time: Timestamp,
    pub node: Option<String>,
    pub mode: Mode,
    pub namespace: String,
    pub pod: String,
    pub service_account: Option<String>,
    pub route: Route,
    /// The entry of `spec.metadata` that the request needs.
    pub needs: Option<SensitiveRoute>,
    /// The identity that the pod named.
    pub selector: Option<Selector>,
    pub audience: Option<String>,
    /// What enforce mode does, or would do.
    pub decision: Reason,
    /// The policy that grants the request.
    pub policy: Option<String>,
    /// Whether the pod got what it asked for. In audit mode it does so whatever policy says.
    pub served: bool,
    /// The identity whose token the pod got.
    pub identity: Option<Identity>,
    /// The refusal's description, or in audit mode what enforce mode would change.
    pub message: Option<String>,
}

impl Record {
    /// Whether enforce mode gives the pod just what it got.
    pub fn is_granted(&self) -> bool {
        self.decision == Reason::Ok && self.message.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    #[serde(rename = "type")]
    pub kind: IdentityType,
    #[serde(flatten)]
    pub names: Names,
}
