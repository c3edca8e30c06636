//! Whether two names mean one identity.

use imds_broker_proto::identity::{Names, Selector};
use imds_broker_proto::policy::{ALL, Entry, IdentityType};
use imds_broker_proto::refusal::{Refusal, Unresolved};
use imds_broker_proto::request::TokenRequest;

use super::{Fact, Facts, Halt, Need};

/// Compares identities by the names that policies give, and failing that by the names in their tokens.
pub struct Namer<'a> {
    pub facts: &'a dyn Facts,
    /// The audience to fetch when a token is needed for its names, if the entry allows it.
    pub resource: &'a str,
}

impl Namer<'_> {
    /// Whether `entry` grants the identity that `selector` names.
    pub fn covers(&self, entry: &Entry, selector: &Selector) -> Result<bool, Halt> {
        if entry.kind == IdentityType::Any {
            return Ok(true);
        }
        self.is_named(entry, &selector.clone().into())
    }

    /// Whether two entries grant one identity.
    pub(super) fn same(&self, one: &Entry, other: &Entry) -> Result<bool, Halt> {
        use IdentityType::{Kubelet, UserAssigned};
        if !matches!(
            (one.kind, other.kind),
            (UserAssigned, UserAssigned | Kubelet) | (Kubelet, UserAssigned)
        ) {
            return Ok(one.kind == other.kind);
        }
        // Either one's token settles it, and the other may not be attached.
        let (these, those) = (self.declared(one)?, self.declared(other)?);
        self.is_named(one, &those)
            .or_else(|halt| self.is_named(other, &these).map_err(|second| halt.or(second)))
    }

    /// Whether a token has shown that the names in `entry` are those of different identities.
    pub(super) fn is_contradicted(&self, entry: &Entry) -> bool {
        entry.names.selectors().any(|name| {
            matches!(self.facts.names(Some(&name)), Fact::Known(names) if names.same_as(&entry.names) == Some(false))
        })
    }

    /// The names that an entry stands for, without looking at any token.
    pub(super) fn declared(&self, entry: &Entry) -> Result<Names, Halt> {
        match entry.kind {
            IdentityType::Kubelet => {
                Ok(Selector::ClientId(self.facts.kubelet().or_resolve(|| Need::Kubelet)?).into())
            }
            _ => Ok(entry.names.clone()),
        }
    }

    fn is_named(&self, entry: &Entry, names: &Names) -> Result<bool, Halt> {
        let declared = self.declared(entry)?;
        if let Some(same) = declared.same_as(names) {
            return Ok(same);
        }
        let selector = declared.selectors().next();
        let learnt = self.facts.names(selector.as_ref()).or_resolve(|| {
            Need::FreshToken(TokenRequest {
                selector: selector.clone(),
                resource: self.audience(entry).into(),
            })
        })?;
        Ok(learnt.same_as(names).ok_or(Refusal::IdentityUnresolved(Unresolved::ClaimsMissing))?)
    }

    fn audience<'a>(&'a self, entry: &'a Entry) -> &'a str {
        let listed = entry.resources.iter().find(|listed| *listed != ALL);
        listed.filter(|_| !entry.allows(self.resource)).map_or(self.resource, String::as_str)
    }
}

impl Halt {
    /// Whether an identity could not be compared only because the node does not have it.
    pub fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::Refuse(
                Refusal::IdentityNotAttached { .. } | Refusal::SystemIdentityNotEnabled { .. }
            )
        )
    }

    /// Whether asking again, now or later, may give an answer.
    pub(super) fn is_open(&self) -> bool {
        !matches!(self, Self::Refuse(refusal) if !refusal.is_passing())
    }

    /// Of two doubts, the one that leaves more hope: a refusal must not be final while a grant is possible.
    pub(super) fn or(self, other: Self) -> Self {
        let hope =
            |halt: &Self| (matches!(halt, Self::Resolve(_)), halt.is_open(), !halt.is_absence());
        if hope(&other) > hope(&self) { other } else { self }
    }
}
