//! From aad-pod-identity's objects to policies.
//!
//! No policy grants what aad-pod-identity did not. Wherever one grants less, a finding says so.

mod compare;
mod daemon;
mod finding;
mod inventory;
mod objects;
#[cfg(test)]
mod tests;
mod translate;

use std::collections::{BTreeMap, BTreeSet};

use imds_broker_proto::policy::IdentityPolicy;

pub use self::compare::{Access, Comparison};
pub use self::daemon::{Mode, Program, Workload};
pub use self::finding::{Findings, Level, printable, some_of};
pub use self::inventory::Inventory;
pub use self::objects::BINDING_LABEL;
use self::translate::Translator;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// `None` to go by aad-pod-identity's pods. If they do not tell, no binding crosses a namespace.
    pub mode: Option<Mode>,
    /// Keeps a binding that reached every namespace that wide.
    pub any_namespace: bool,
}

#[derive(Debug)]
pub struct Migration {
    pub policies: Vec<IdentityPolicy>,
    pub pods: Vec<Comparison>,
    pub findings: Findings,
}

pub fn migrate(inventory: &Inventory, options: Options) -> Migration {
    let options = Options { mode: options.mode.or_else(|| running_mode(inventory)), ..options };
    let mut findings = Findings::default();
    review_input(inventory, &mut findings);
    let policies = Translator { inventory, options, findings: &mut findings }.policies();
    // Where the mode is unknown, the widest one shows what a pod stands to lose.
    let pods = compare::compare(inventory, options.mode.unwrap_or(Mode::Standard), &policies);

    review_reach(inventory, options, &mut findings);
    review_pods(inventory, &pods, &mut findings);
    for policy in &policies {
        if inventory.policies.get(&policy.name).is_some_and(|present| present != policy) {
            let message = format!(
                "The IdentityPolicy {} exists with another spec, which applying would replace.",
                policy.name
            );
            findings.attention("replaces-policy", message);
        }
    }
    if !policies.is_empty() {
        findings.note(
            "sensitive-routes",
            "No policy grants user data, the attested document or the approval of scheduled \
             events, which aad-pod-identity passed on to IMDS. Add spec.metadata where needed.",
        );
    }
    Migration { policies, pods, findings }
}

fn running_mode(inventory: &Inventory) -> Option<Mode> {
    let modes = inventory.workloads.values().filter_map(|it| it.daemon).map(|daemon| daemon.mode);
    let modes: Vec<Option<Mode>> = modes.collect();
    // Either program can keep bindings in their namespaces, so one that is unknown may be doing so.
    modes.iter().copied().max()?.filter(|&mode| mode > Mode::Standard || !modes.contains(&None))
}

fn review_input(inventory: &Inventory, findings: &mut Findings) {
    if inventory.is_empty() {
        findings.attention(
            "nothing-found",
            "There is no AzureIdentity, AzureIdentityBinding or AzurePodIdentityException.",
        );
    } else if inventory.workloads.is_empty() {
        findings.attention(
            "no-pods",
            "There are no pods to compare, or to show which namespaces use a binding. Add the \
             output of `kubectl get pods -A -o yaml`.",
        );
    }
    if !inventory.homeless.is_empty() {
        let message = format!(
            "The namespace is taken to be default for {}. Name the right one with --namespace.",
            some_of(&inventory.homeless)
        );
        findings.attention("no-namespace", message);
    }
    if !inventory.skipped.is_empty() {
        let kinds = inventory.skipped.iter().map(|(kind, count)| format!("{kind} ({count})"));
        findings.note("skipped", format!("Other kinds were skipped: {}.", some_of(kinds)));
    }
    for what in &inventory.unchecked {
        findings.attention("unchecked", format!("Check by hand {what}."));
    }
    for class in &inventory.secrets_classes {
        let message = format!(
            "SecretProviderClass {class} has usePodIdentity, with which the Key Vault driver calls \
             NMI itself. The broker cannot stand in for that: move it to another access mode."
        );
        findings.attention("key-vault-volume", message);
    }
    let mut daemons = inventory.workloads.values().filter_map(|workload| workload.daemon);
    if daemons.any(|daemon| daemon.blocks_instance_metadata) {
        findings.attention(
            "instance-metadata",
            "NMI runs with --block-instance-metadata, and the broker has no such setting: every pod \
             will be able to read /metadata/instance, without its user data.",
        );
    }
}

/// Speaks of the bindings that a pod in any namespace could have used.
fn review_reach(inventory: &Inventory, options: Options, findings: &mut Findings) {
    let mode = options.mode.unwrap_or(Mode::Standard);
    let shared: Vec<_> = (inventory.bindings.iter())
        .filter(|(_, it)| {
            inventory.identities.get(&it.identity).is_some_and(|id| id.is_shared(mode))
        })
        .map(|(key, _)| key)
        .collect();
    if shared.is_empty() {
        return;
    }
    let bindings = some_of(shared);
    match (options.mode, options.any_namespace) {
        (Some(_), true) => findings.note(
            "any-namespace",
            format!("Whoever can label a pod, in any namespace, can still use {bindings}."),
        ),
        (None, true) => findings.attention(
            "unknown-mode",
            "--any-namespace had no effect, since aad-pod-identity may have run namespaced. If it \
             did not, add --old-mode standard.",
        ),
        (known, false) => findings.note(
            "narrowed",
            format!(
                "{} pod in any namespace could use {bindings}. The policies list only the \
                 namespaces that are known to, so check workloads that have no pod at present. \
                 --any-namespace keeps them all.",
                if known.is_some() { "A" } else { "Unless aad-pod-identity ran namespaced, a" }
            ),
        ),
    }
}

fn review_pods(inventory: &Inventory, pods: &[Comparison], findings: &mut Findings) {
    let mut undecided = BTreeMap::<&BTreeSet<String>, Vec<&str>>::new();
    for Comparison { pod, before, after, .. } in pods {
        if before.default.as_deref() == Some(compare::ARBITRARY) {
            let is_settled = after.default.is_some() && after.identities == before.identities;
            if !is_settled {
                undecided.entry(&before.identities).or_default().push(pod);
            }
        }
    }
    for (identities, pods) in undecided {
        let message = format!(
            "Of {}, aad-pod-identity picked one arbitrarily for {} when a request named none, \
             whatever the bindings' weights. The broker refuses such a request while there are \
             several: set `default: true` on one of them, unless these pods always name theirs.",
            some_of(identities),
            some_of(pods)
        );
        findings.attention("arbitrary-default", message);
    }

    let changed: Vec<_> = pods.iter().filter(|it| it.changed).map(|it| &it.pod).collect();
    if !changed.is_empty() {
        let message = format!("The identities or the default change for {}.", some_of(changed));
        findings.attention("pods-change", message);
    }
    let on_host: Vec<_> = (inventory.workloads.values().map(|workload| &workload.pod))
        .filter(|pod| pod.host_network && !pod.finished && pod.labels.contains_key(BINDING_LABEL))
        .map(|pod| &pod.id)
        .collect();
    if !on_host.is_empty() {
        let message = format!(
            "Not compared, since on the host's network they reach IMDS directly, before and after: \
             {}. Keep their identities attached.",
            some_of(on_host)
        );
        findings.note("host-network", message);
    }
}
