//! What a pod was granted, and the check that a token is within it.

use imds_broker_proto::identity::Names;
use imds_broker_proto::policy::{Entry, IdentityPolicy, IdentityType, SensitiveRoute};
use imds_broker_proto::refusal::{Refusal, Unresolved};
use imds_broker_proto::request::TokenRequest;

use super::{Facts, Halt, Namer};
use crate::caller::Caller;

/// An entry of one of a pod's policies.
#[derive(Clone, Copy, Debug)]
pub struct Granted<'a> {
    pub policy: &'a IdentityPolicy,
    pub entry: &'a Entry,
}

pub fn entries(caller: &Caller) -> impl Iterator<Item = Granted<'_>> + Clone {
    caller
        .policies
        .iter()
        .flat_map(|policy| policy.spec.identities.iter().map(|entry| Granted { policy, entry }))
}

/// The policy that lets the pod use a sensitive route.
pub fn route_policy(caller: &Caller, route: SensitiveRoute) -> Option<&IdentityPolicy> {
    caller
        .policies
        .iter()
        .map(|policy| &**policy)
        .find(|policy| policy.spec.metadata.contains(&route))
}

#[derive(Clone, Debug)]
pub struct Grant<'a> {
    /// The entry that chose the identity.
    pub identity: Granted<'a>,
    /// The entry that allows the audience.
    pub audience: Granted<'a>,
    /// Other defaults, which were taken for the same identity.
    pub(super) tied: Vec<Granted<'a>>,
}

impl Grant<'_> {
    /// What to ask IMDS for: always a name that the policy gives, not one that was only learnt.
    pub fn request(&self, asked: &TokenRequest, facts: &dyn Facts) -> Result<TokenRequest, Halt> {
        let entry = self.identity.entry;
        let declared = Namer { facts, resource: &asked.resource }.declared(entry)?;
        let selector = match &asked.selector {
            Some(named)
                if entry.kind == IdentityType::Any
                    || declared.selectors().any(|name| name == *named) =>
            {
                Some(named.clone())
            }
            _ => declared.selectors().next(),
        };
        Ok(TokenRequest { selector, resource: asked.resource.clone() })
    }

    /// Checks a token's `claims` against everything that the decision took for true. However the
    /// decision or the cache went wrong, no token for another identity gets past this.
    pub fn verify(
        &self,
        asked: &TokenRequest,
        claims: &Names,
        facts: &dyn Facts,
    ) -> Result<(), Halt> {
        let namer = Namer { facts, resource: &asked.resource };
        for Granted { entry, .. } in [&self.identity, &self.audience].into_iter().chain(&self.tied)
        {
            // Asked for no identity, IMDS falls back to a node's only user-assigned one.
            if entry.kind == IdentityType::SystemAssigned {
                require_system(claims)?;
            }
            require(claims, &namer.declared(entry)?)?;
        }
        match &asked.selector {
            Some(named) => Ok(require(claims, &named.clone().into())?),
            None => Ok(()),
        }
    }
}

fn require(claims: &Names, wanted: &Names) -> Result<(), Refusal> {
    if claims.includes(wanted) {
        return Ok(());
    }
    Err(Refusal::IdentityUnresolved(match claims.same_as(wanted) {
        Some(false) => Unresolved::NamesDisagree { wanted: wanted.to_string() },
        _ => Unresolved::ClaimsMissing,
    }))
}

pub fn require_system(claims: &Names) -> Result<(), Refusal> {
    match &claims.resource_id {
        Some(id) if id.is_machine() => Ok(()),
        Some(_) => Err(Refusal::SystemIdentityNotEnabled { machine: None }),
        None => Err(Refusal::IdentityUnresolved(Unresolved::ClaimsMissing)),
    }
}
