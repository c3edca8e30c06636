//! Random policies, pods and requests, and an oracle for them that shares no code with the broker.
//!
//! The oracle knows each identity by one name. The broker has to work out the same from three.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::caller::Pod;
use crate::sim::Simulator;

pub const IDENTITIES: [&str; 5] = ["system", "kubelet", "payments", "reports", "archive"];
pub const ANY: &str = "any";
const NAMESPACES: [&str; 2] = ["red", "blue"];
const ACCOUNTS: [&str; 2] = ["api", "job"];
const TIERS: [&str; 2] = ["front", "back"];
const RESOURCES: [&str; 3] = ["https://vault.azure.net", "https://storage.azure.com", "api://mine"];

pub fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

fn one_or_all(rng: &mut Rng, among: &[&'static str]) -> &'static str {
    if rng.bool() { "*" } else { pick(rng, among) }
}

fn any_case(rng: &mut Rng, text: &str) -> String {
    if rng.bool() { text.to_uppercase() } else { text.to_owned() }
}

#[derive(Clone, Debug)]
pub struct Entry {
    identity: &'static str,
    default: bool,
    resource: &'static str,
    written: Value,
}

#[derive(Clone, Debug)]
pub struct Policy {
    priority: i32,
    namespace: &'static str,
    account: &'static str,
    tier: &'static str,
    pub entries: Vec<Entry>,
}

impl Policy {
    pub fn random(rng: &mut Rng, imds: &Simulator) -> Self {
        let (count, marked) = (rng.usize(1..=3), rng.usize(..4));
        Self {
            priority: rng.i32(-1..=1),
            namespace: one_or_all(rng, &NAMESPACES),
            account: one_or_all(rng, &ACCOUNTS),
            tier: one_or_all(rng, &TIERS),
            entries: (0..count).map(|index| Entry::random(rng, imds, index == marked)).collect(),
        }
    }

    pub fn spec(&self) -> Value {
        let mut subject =
            json!({"namespaces": [self.namespace], "serviceAccounts": [self.account]});
        if self.tier != "*" {
            subject["podSelector"] = json!({"matchLabels": {"tier": self.tier}});
        }
        let identities: Vec<_> = self.entries.iter().map(|entry| &entry.written).collect();
        json!({"priority": self.priority, "subjects": [subject], "identities": identities})
    }

    fn is_about(&self, pod: &Pod) -> bool {
        let pairs = [
            (self.namespace, &pod.id.namespace),
            (self.account, &pod.service_account),
            (self.tier, &pod.labels["tier"]),
        ];
        pairs.iter().all(|(wanted, actual)| *wanted == "*" || wanted == actual)
    }
}

impl Entry {
    fn random(rng: &mut Rng, imds: &Simulator, default: bool) -> Self {
        let identity = if rng.u8(..12) == 0 { ANY } else { pick(rng, &IDENTITIES) };
        let resource = one_or_all(rng, &RESOURCES);
        let mut written = json!({"type": "UserAssigned", "default": default, "resources": [any_case(rng, resource)]});
        match identity {
            ANY => written["type"] = "Any".into(),
            "system" => written["type"] = "SystemAssigned".into(),
            "kubelet" if rng.bool() => written["type"] = "Kubelet".into(),
            name => {
                let (real, which) =
                    (imds.identity(name).unwrap(), pick(rng, &[1, 2, 4, 1, 2, 4, 3, 5, 6, 7]));
                let names = [
                    ("clientId", real.client_id),
                    ("objectId", real.object_id),
                    ("resourceId", real.resource_id),
                ];
                for (_, (key, id)) in
                    names.into_iter().enumerate().filter(|(bit, _)| which & (1 << bit) != 0)
                {
                    written[key] = any_case(rng, &id).into();
                }
            }
        }
        Self { identity, default, resource, written }
    }
}

pub fn random_pod(rng: &mut Rng, name: &str) -> Pod {
    let labels = [("tier".into(), pick(rng, &TIERS).into())].into();
    Pod { labels, ..Pod::named(pick(rng, &NAMESPACES), name, pick(rng, &ACCOUNTS)) }
}

#[derive(Clone, Debug)]
pub struct Ask {
    named: Option<&'static str>,
    resource: &'static str,
    /// The resource as it is sent, which the token must be for exactly.
    pub spelt: String,
    pub query: String,
}

impl Ask {
    pub fn random(rng: &mut Rng, imds: &Simulator) -> Self {
        let (named, resource) = (rng.bool().then(|| pick(rng, &IDENTITIES)), pick(rng, &RESOURCES));
        let spelt = format!("{resource}{}", pick(rng, &["", "/"]));
        let selector = named.map_or("client_id=".into(), |name| {
            let real = imds.identity(name).unwrap();
            let names = [
                ("client_id", &real.client_id),
                ("object_id", &real.object_id),
                ("msi_res_id", &real.resource_id),
                ("mi_res_id", &real.resource_id),
            ];
            // IMDS does not take a scale set's resource ID as a selector.
            let (parameter, id) = pick(rng, &names[..if name == "system" { 2 } else { 4 }]);
            format!("{parameter}={}", any_case(rng, id))
        });
        Self { named, resource, query: format!("resource={spelt}&{selector}"), spelt }
    }
}

/// The identity that policy gives the pod for its request. [`ANY`] stands for IMDS's own default.
pub fn granted(policies: &[Policy], pod: &Pod, ask: &Ask) -> Option<&'static str> {
    let own = policies.iter().filter(|policy| policy.is_about(pod));
    let entries: Vec<(i32, &Entry)> = own
        .flat_map(|policy| policy.entries.iter().map(|entry| (policy.priority, entry)))
        .collect();
    let identity = ask.named.or_else(|| {
        let top =
            entries.iter().filter(|(_, entry)| entry.default).map(|(priority, _)| *priority).max();
        let in_the_running = entries
            .iter()
            .filter(|(priority, entry)| top.is_none() || (entry.default && Some(*priority) == top));
        let defaults: BTreeSet<_> = in_the_running.map(|(_, entry)| entry.identity).collect();
        defaults.first().copied().filter(|_| defaults.len() == 1)
    })?;
    let allows = |entry: &Entry| {
        [identity, ANY].contains(&entry.identity) && ["*", ask.resource].contains(&entry.resource)
    };
    entries.iter().any(|(_, entry)| allows(entry)).then_some(identity)
}

/// Whether any of the pod's entries is for this identity.
pub fn mentions(policies: &[Policy], pod: &Pod, identity: &str) -> bool {
    let mut entries =
        policies.iter().filter(|policy| policy.is_about(pod)).flat_map(|policy| &policy.entries);
    entries.any(|entry| [identity, ANY].contains(&entry.identity))
}
