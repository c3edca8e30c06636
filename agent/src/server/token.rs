//! The token route, in both modes.

use std::sync::Arc;
use std::time::Duration;

use imds_broker_proto::audit::Mode;
use imds_broker_proto::identity::Names;
use imds_broker_proto::policy::IdentityType;
use imds_broker_proto::request::TokenRequest;

use super::exchange::Exchange;
use super::reply::Reply;
use crate::broker::{Inquiry, Issued};
use crate::caller::Caller;
use crate::clock;
use crate::imds::Party;
use crate::policy::{self, Halt};
use crate::report::Decision;
use crate::tokens::{Failure, Freshness};

/// How long audit mode may hold up a pod to work out what enforce mode would have done.
const AUDIT_PATIENCE: Duration = Duration::from_millis(500);

impl Exchange<'_> {
    pub async fn token(&self, request: &TokenRequest) -> Reply {
        let broker = self.broker;
        loop {
            let caller = match broker.identify(self.visitor, self.deadline()).await {
                Ok(caller) => caller,
                Err(stranger) => return self.refuse_stranger(stranger, Some(request)),
            };
            if broker.settings.mode == Mode::Audit {
                return Box::pin(self.audit(&caller, request)).await;
            }
            let version = broker.directory.version();
            let mut inquiry = Inquiry::by(broker, &caller, self.deadline());
            let outcome = inquiry.obtain(&caller, request).await;
            // A grant that was withdrawn while IMDS was being asked no longer counts.
            let is_unchanged =
                || broker.identify_now(self.visitor).is_ok_and(|now| Arc::ptr_eq(&now, &caller));
            if broker.directory.version() != version && !is_unchanged() {
                continue;
            }

            let decision = Decision { request: Some(request), ..self.decision(&caller) };
            let Issued { grant, token } = match outcome {
                Ok(issued) => issued,
                Err(refusal) => return self.refuse(decision, &refusal),
            };
            self.count_lookup(!inquiry.has_fetched());
            let identity = Some(self.classify(&caller, &token.names));
            broker.journal.record(Decision {
                served: true,
                policy: Some(&grant.audience.policy.name),
                identity,
                ..decision
            });
            return Reply::json(token.reply(inquiry.unix));
        }
    }

    /// Gives the pod what IMDS gives for its own selector, and records what enforce mode would have done.
    async fn audit(&self, caller: &Caller, request: &TokenRequest) -> Reply {
        let (broker, party) = (self.broker, Party::Pod(caller.pod.clone()));
        let cached = broker.tokens.cached(&party, request, broker.clock.unix());
        self.count_lookup(cached.is_some());
        let outcome = match cached {
            Some(token) => Ok(token),
            None => broker.tokens.fetch(&party, request, Freshness::Valid, self.deadline()).await,
        };
        // The reply is made now: the token could expire during what follows.
        let (token, reply) = match outcome {
            Ok(token) => (Ok(token.clone()), Reply::json(token.reply(broker.clock.unix()))),
            Err(Failure::Refused(refused)) => {
                let reply = Reply::relayed(refused.answer.clone());
                (Err(Failure::Refused(refused).refusal(request, false)), reply)
            }
            Err(failure) => {
                return self.refuse(
                    Decision { request: Some(request), ..self.decision(caller) },
                    &failure.refusal(request, false),
                );
            }
        };

        let mut inquiry =
            Inquiry::by(broker, caller, self.deadline().min(clock::instant() + AUDIT_PATIENCE));
        let verdict = inquiry.settle(|facts| {
            let grant = policy::decide(caller, request, facts)?;
            let is_same = match &token {
                Ok(token) => match grant.verify(request, &token.names, facts) {
                    Err(need @ Halt::Resolve(_)) => return Err(need),
                    checked => checked.is_ok(),
                },
                Err(_) => request.selector.is_some(),
            };
            Ok((grant, is_same))
        });
        let verdict = verdict.await;

        let mut decision =
            Decision { request: Some(request), served: token.is_ok(), ..self.decision(caller) };
        decision.identity = token.as_ref().ok().map(|token| self.classify(caller, &token.names));
        match &verdict {
            Ok((grant, is_same)) => {
                decision.policy = Some(&grant.audience.policy.name);
                decision.instead = (!is_same).then_some(grant.identity.entry as _);
                decision.refusal = token.as_ref().err().filter(|_| *is_same);
            }
            Err(refusal) => decision.refusal = Some(refusal),
        }
        broker.journal.record(decision);
        reply
    }

    fn classify<'n>(&self, caller: &Caller, names: &'n Names) -> (IdentityType, &'n Names) {
        let kubelet = self.broker.kubelet(caller.node.as_deref());
        let kind = if kubelet.is_some() && names.client_id.as_ref() == kubelet {
            IdentityType::Kubelet
        } else if names.is_system_assigned() {
            IdentityType::SystemAssigned
        } else {
            IdentityType::UserAssigned
        };
        (kind, names)
    }

    fn count_lookup(&self, hit: bool) {
        let metrics = &self.broker.metrics;
        if hit { &metrics.cache_hits } else { &metrics.cache_misses }.inc();
    }
}
