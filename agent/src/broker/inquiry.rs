//! Runs policy's pure questions to an answer, fetching the facts that they ask for.

use std::sync::Arc;

use imds_broker_proto::identity::{Id, Names, Selector};
use imds_broker_proto::policy::IdentityType;
use imds_broker_proto::refusal::Refusal;
use imds_broker_proto::request::TokenRequest;
use imds_broker_proto::token::Token;

use super::Broker;
use crate::caller::{Caller, Node};
use crate::clock::Instant;
use crate::imds::{Fault, Party};
use crate::policy::{self, Fact, Facts, Grant, Halt, Need};
use crate::tokens::{Freshness, Outcome};

/// A token whose claims have been checked against its grant.
pub struct Issued<'a> {
    pub grant: Grant<'a>,
    pub token: Arc<Token>,
}

/// What one request has found out. Nothing is fetched twice for it, so it always comes to an end.
pub struct Inquiry<'a> {
    broker: &'a Broker,
    node: Option<&'a Node>,
    party: Party,
    deadline: Instant,
    /// The time of the current pass over the question.
    pub unix: i64,
    fetched: Vec<(TokenRequest, Outcome)>,
    kubelet_failure: Option<Refusal>,
}

impl<'a> Inquiry<'a> {
    pub fn new(
        broker: &'a Broker,
        node: Option<&'a Node>,
        party: Party,
        deadline: Instant,
    ) -> Self {
        Self {
            broker,
            node,
            party,
            deadline,
            unix: broker.clock.unix(),
            fetched: Vec::new(),
            kubelet_failure: None,
        }
    }

    pub fn by(broker: &'a Broker, caller: &'a Caller, deadline: Instant) -> Self {
        Self::new(broker, caller.node.as_deref(), Party::Pod(caller.pod.clone()), deadline)
    }

    /// The token that policy gives `caller` for its request.
    pub async fn obtain<'c>(
        &mut self,
        caller: &'c Caller,
        asked: &TokenRequest,
    ) -> Result<Issued<'c>, Refusal> {
        match self.settle(|inquiry| inquiry.issue(caller, asked)).await {
            Err(refusal) => Err(Box::pin(self.broker.name_machine(
                refusal,
                self.node,
                &self.party,
                self.deadline,
            ))
            .await),
            issued => issued,
        }
    }

    /// Asks `question` until it no longer needs anything.
    pub async fn settle<T>(
        &mut self,
        question: impl Fn(&Self) -> Result<T, Halt>,
    ) -> Result<T, Refusal> {
        loop {
            match question(self) {
                Ok(answer) => return Ok(answer),
                Err(Halt::Refuse(refusal)) => return Err(refusal),
                // Boxed, so that a cache hit does not pay for the size of this future.
                Err(Halt::Resolve(need)) => Box::pin(self.find_out(need)).await,
            }
        }
    }

    /// Whether the cache was not enough.
    pub fn has_fetched(&self) -> bool {
        !self.fetched.is_empty()
    }

    fn issue<'c>(&self, caller: &'c Caller, asked: &TokenRequest) -> Result<Issued<'c>, Halt> {
        let grant = policy::decide(caller, asked, self)?;
        let key = grant.request(asked, self)?;
        let token = match self.fetched.iter().find(|(fetched, _)| *fetched == key) {
            Some((_, Ok(token))) if token.life(self.unix) > 0 => {
                grant.verify(asked, &token.names, self)?;
                token.clone()
            }
            Some((_, Ok(_))) => {
                return Err(Refusal::from(Fault::unavailable(
                    "gave a token that has since expired",
                ))
                .into());
            }
            Some((_, Err(failure))) => {
                return Err(failure
                    .refusal(&key, grant.identity.entry.kind == IdentityType::SystemAssigned)
                    .into());
            }
            None => match self.broker.tokens.cached(&self.party, &key, self.unix) {
                Some(token) if grant.verify(asked, &token.names, self).is_ok() => token,
                // The identity may have been enabled or created again since this was cached.
                Some(_) => return Err(Halt::Resolve(Need::FreshToken(key))),
                None => return Err(Halt::Resolve(Need::Token(key))),
            },
        };
        Ok(Issued { grant, token })
    }

    async fn find_out(&mut self, need: Need) {
        match need {
            Need::Kubelet => {
                self.kubelet_failure =
                    self.broker.read_kubelet_tag(&self.party, self.deadline).await.err()
            }
            Need::Token(key) => self.fetch(key, Freshness::Valid).await,
            Need::FreshToken(key) => self.fetch(key, Freshness::Recent).await,
        }
        self.unix = self.broker.clock.unix();
    }

    async fn fetch(&mut self, key: TokenRequest, freshness: Freshness) {
        let outcome = self.broker.tokens.fetch(&self.party, &key, freshness, self.deadline).await;
        self.fetched.push((key, outcome));
    }
}

impl Facts for Inquiry<'_> {
    fn kubelet(&self) -> Fact<Id> {
        match self.broker.kubelet(self.node) {
            Some(id) => Fact::Known(id.clone()),
            None => self.kubelet_failure.clone().map_or(Fact::Unknown, unresolved),
        }
    }

    fn names(&self, selector: Option<&Selector>) -> Fact<Names> {
        let known = || self.broker.tokens.names(selector, self.unix).map(Fact::Known);
        match self.fetched.iter().rfind(|(key, _)| key.selector.as_ref() == selector) {
            Some((_, Ok(token))) if selector.is_some() => Fact::Known(token.names.clone()),
            Some((_, Ok(token))) => policy::require_system(&token.names)
                .map_or_else(Fact::Failed, |()| Fact::Known(token.names.clone())),
            Some((key, Err(failure))) => {
                known().unwrap_or_else(|| unresolved(failure.refusal(key, true)))
            }
            None => known().unwrap_or(Fact::Unknown),
        }
    }
}

/// Whatever passing fault keeps a grant from being settled, the answer is a 503, which every SDK retries.
fn unresolved<T>(refusal: Refusal) -> Fact<T> {
    Fact::Failed(match refusal {
        Refusal::Throttled(_) => {
            Fault::unavailable("has no quota left for looking up the granted identity").into()
        }
        other => other,
    })
}
