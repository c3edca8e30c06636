//! From what audit mode served to the least policies that keep it working.

mod log;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use imds_broker_proto::audit::{Identity, Record};
use imds_broker_proto::identity::{Id, Names};
use imds_broker_proto::policy::{
    self, ALL, Entry, IdentityPolicy, IdentityType, SensitiveRoute, Spec, Subject,
};
use imds_broker_proto::refusal::Reason;

pub use self::log::read_log;

/// For a default that has to win over those of policies that are already there.
const OVERRIDING: i32 = 1000;

/// Route grant, identity's names, whether the pod named it, audience, and pod. One pod of an account may
/// be granted what another is not.
type Use = (Option<SensitiveRoute>, Option<Names>, bool, Option<String>, String);

/// The latest record of each thing that the pods of each service account were served.
#[derive(Default)]
pub struct Traffic {
    by_account: BTreeMap<(String, String), BTreeMap<Use, Record>>,
    pub warnings: Vec<String>,
}

impl Traffic {
    pub fn add(&mut self, record: Record) {
        let Some(account) = record.service_account.clone().filter(|_| record.served) else {
            return;
        };
        let names = record.identity.as_ref().map(|identity| identity.names.clone());
        let key = (
            record.needs,
            names,
            record.selector.is_some(),
            record.audience.clone(),
            record.pod.clone(),
        );
        let uses = self.by_account.entry((record.namespace.clone(), account)).or_default();
        if uses.get(&key).is_none_or(|known| known.time <= record.time) {
            uses.insert(key, record);
        }
    }

    /// One policy for each service account that needs one, or with `all` for every one.
    pub fn policies(&mut self, all: bool) -> Vec<IdentityPolicy> {
        let mut policies = Vec::new();
        for ((namespace, account), uses) in &self.by_account {
            let mut warn = |warning: String| {
                let warning = format!("service account {namespace}/{account}: {warning}");
                if !self.warnings.contains(&warning) {
                    self.warnings.push(warning);
                }
            };
            let records = uses.values().collect();
            let records = if all { records } else { to_cover(records, &mut warn) };
            if !records.is_empty() {
                let drafted = draft(namespace, account, records, &mut warn);
                policies.extend(drafted.map_err(|why| warn(format!("left out: {why}"))));
            }
        }
        policies
    }
}

/// What is not granted yet. Repeating the rest could spread a grant for some pods to their whole account,
/// so only a default is repeated, and only if a new identity could otherwise take its place.
fn to_cover<'a>(records: Vec<&'a Record>, warn: &mut impl FnMut(String)) -> Vec<&'a Record> {
    let (granted, mut wanted): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| record.is_granted());
    let is_unnamed = |record: &&Record| record.identity.is_some() && record.selector.is_none();
    let adds_identity = wanted.iter().any(|record| record.identity.is_some());
    if let Some(default) = granted.into_iter().find(is_unnamed).filter(|_| adds_identity) {
        let is_shared = |record: &&Record| {
            record.pod == default.pod || (is_unnamed(record) && record.audience == default.audience)
        };
        if !wanted.iter().any(is_shared) {
            warn(format!(
                "to keep the default identity of pod {}, it is granted to the whole account",
                default.pod
            ));
        }
        wanted.push(default);
    }
    wanted
}

fn draft(
    namespace: &str,
    account: &str,
    records: Vec<&Record>,
    warn: &mut impl FnMut(String),
) -> Result<IdentityPolicy, String> {
    if [namespace, account].contains(&ALL) {
        return Err("that is not a name".into());
    }
    let mut entries: BTreeMap<Identity, Entry> = BTreeMap::new();
    let mut spec = Spec::default();
    for record in &records {
        let (Some(identity), Some(audience)) = (&record.identity, &record.audience) else {
            continue;
        };
        // The audience is the pod's own text, and in a policy it must not come to mean more.
        if audience.contains(|c: char| c == '*' || c.is_whitespace()) {
            warn(format!(
                "the audience {audience:?} cannot be written in a policy, and is left out"
            ));
            continue;
        }
        let has_default = entries.values().any(|entry| entry.default);
        let Identity { kind, names } = as_granted(identity, &records);
        let new = Entry { kind, names: names.clone(), default: false, resources: Vec::new() };
        let entry = entries.entry(Identity { kind, names }).or_insert(new);
        if !entry.allows(audience) {
            entry.resources.push(audience.clone());
        }
        if record.selector.is_none() {
            entry.default |= !has_default;
            if !entry.default {
                warn(format!(
                    "requests that name no identity got several; {entry} is not made the default"
                ));
            }
            if record.decision != Reason::NoGrant {
                spec.priority = OVERRIDING;
            }
        }
    }
    spec.identities = entries.into_values().collect();
    spec.metadata = records
        .iter()
        .filter_map(|record| record.needs)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    spec.subjects = vec![Subject {
        namespaces: Some(vec![namespace.into()]),
        service_accounts: vec![account.into()],
        ..Subject::default()
    }];
    // The name follows from the spec, so that a later suggestion adds to an earlier one and never replaces it.
    let hash = BuildHasherDefault::<DefaultHasher>::default()
        .hash_one(serde_json::json!(spec).to_string());
    let stem = account[..account.floor_char_boundary(160)].trim_end_matches(['-', '.']);
    let name = format!("suggested.{namespace}.{stem}.{:08x}", hash >> 32);
    policy::read_object(IdentityPolicy { name, spec }.manifest())
}

/// An identity as a policy should give it. The node's own go by type, which holds on every node pool.
fn as_granted(identity: &Identity, records: &[&Record]) -> Identity {
    let same = records
        .iter()
        .filter_map(|record| record.identity.as_ref())
        .filter(|other| other.names == identity.names);
    // A broker that has only just started may not know the kubelet's identity for what it is.
    match same
        .map(|other| other.kind)
        .find(|kind| matches!(kind, IdentityType::Kubelet | IdentityType::SystemAssigned))
    {
        Some(kind) => Identity { kind, names: Names::default() },
        None => {
            let resource_id =
                identity.names.resource_id.clone().filter(Id::is_user_assigned_identity);
            Identity {
                kind: IdentityType::UserAssigned,
                names: Names { resource_id, ..identity.names.clone() },
            }
        }
    }
}
