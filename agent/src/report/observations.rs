//! The different things that audit mode has served, for `suggest`. They outlive the pods that asked.

use std::collections::{BTreeMap, BTreeSet};

use imds_broker_proto::audit::{Identity, Record};
use imds_broker_proto::policy::SensitiveRoute;
use imds_broker_proto::refusal::Reason;

const PER_NAMESPACE: usize = 500;
const IN_ALL: usize = 5000;

/// Service account, route grant, identity, whether the pod named it, and audience.
type Traffic = (Option<String>, Option<SensitiveRoute>, Option<Identity>, bool, Option<String>);

#[derive(Default)]
pub struct Observed {
    by_namespace: BTreeMap<String, BTreeMap<Traffic, Record>>,
    /// Namespaces that reached a limit.
    pub incomplete: BTreeSet<String>,
}

impl Observed {
    pub fn add(&mut self, record: &Record) {
        let Record { service_account, needs, identity, selector, audience, .. } = record;
        let traffic = (
            service_account.clone(),
            *needs,
            identity.clone(),
            selector.is_some(),
            audience.clone(),
        );
        let in_all: usize = self.by_namespace.values().map(BTreeMap::len).sum();
        let seen = self.by_namespace.entry(record.namespace.clone()).or_default();
        // That one pod is granted this says nothing of another pod of its account, which was not.
        if record.is_granted()
            && seen
                .get(&traffic)
                .is_some_and(|known| !known.is_granted() && known.pod != record.pod)
        {
            return;
        }
        // The descriptions of refusals are long, and `suggest` has no use for them.
        let is_short = record.decision == Reason::Ok;
        if seen.contains_key(&traffic) || (seen.len() < PER_NAMESPACE && in_all < IN_ALL) {
            seen.insert(
                traffic,
                Record { message: record.message.clone().filter(|_| is_short), ..record.clone() },
            );
        } else {
            self.incomplete.insert(record.namespace.clone());
        }
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.by_namespace.values().flat_map(BTreeMap::values)
    }
}
