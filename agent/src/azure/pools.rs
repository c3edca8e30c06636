//! Which scale sets a cluster's nodes are in, and what policy grants on each.

use anyhow::{Context, ensure};
use imds_broker_proto::identity::Id;
use imds_broker_proto::policy::{Entry, IdentityPolicy, IdentityType, Labels};
use k8s_openapi::api::core::v1::Node;

use super::directory::Wanted;
use super::id::ScaleSetId;

const KUBELET_LABEL: &str = "kubernetes.azure.com/kubelet-identity-client-id";
const POOL_LABEL: &str = "kubernetes.azure.com/agentpool";

pub struct Pool {
    pub id: ScaleSetId,
    /// The labels of each of its nodes that is known.
    nodes: Vec<Labels>,
}

impl Pool {
    pub fn new(id: ScaleSetId) -> Self {
        Self { id, nodes: Vec::new() }
    }

    pub fn name(&self) -> Option<&str> {
        self.label(POOL_LABEL)
    }

    pub fn kubelet_client_id(&self) -> Option<Id> {
        self.label(KUBELET_LABEL).map(Id::new)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.nodes.iter().find_map(|labels| labels.get(key)).map(String::as_str)
    }

    /// What is granted on one or more of its nodes, with the name of the policy.
    pub fn grants<'a>(
        &self,
        policies: &'a [IdentityPolicy],
    ) -> anyhow::Result<Vec<(&'a str, &'a Entry)>> {
        let mut grants = Vec::new();
        for IdentityPolicy { name, spec } in policies {
            if let Some(selector) = &spec.node_selector {
                ensure!(
                    !self.nodes.is_empty(),
                    "policy {name} selects nodes by label, and no known node is in {}",
                    self.id.name()
                );
                if !self.nodes.iter().any(|labels| selector.matches(labels)) {
                    continue;
                }
            }
            grants.extend(spec.identities.iter().map(|entry| (name.as_str(), entry)));
        }
        Ok(grants)
    }
}

/// The identity that a grant needs the scale set to have. `Kubelet` and `Any` use what is there.
pub fn needed(entry: &Entry) -> Option<Wanted> {
    match entry.kind {
        IdentityType::UserAssigned => Some(Wanted::Granted(entry.names.clone())),
        IdentityType::SystemAssigned => Some(Wanted::System),
        IdentityType::Kubelet | IdentityType::Any => None,
    }
}

/// The `chosen` scale sets, or else all that have nodes.
pub fn group(chosen: &[ScaleSetId], nodes: Vec<Node>) -> anyhow::Result<Vec<Pool>> {
    let mut pools: Vec<Pool> = Vec::new();
    let position = |pools: &[Pool], id: &ScaleSetId| pools.iter().position(|pool| pool.id == *id);
    for id in chosen {
        if position(&pools, id).is_none() {
            pools.push(Pool::new(id.clone()));
        }
    }
    for node in nodes {
        let provider_id = node.spec.and_then(|spec| spec.provider_id).unwrap_or_default();
        let labels = node.metadata.labels.unwrap_or_default();
        let Ok(id) = provider_id.parse() else {
            let name = node.metadata.name.unwrap_or_default();
            eprintln!("warning: skipping node {name:?}, whose provider ID names no Azure machine");
            continue;
        };
        match position(&pools, &id) {
            Some(known) => pools[known].nodes.push(labels),
            None if chosen.is_empty() => pools.push(Pool { id, nodes: vec![labels] }),
            None => {}
        }
    }
    pools.first().context("no node is in an Azure scale set; name one with --vmss")?;
    Ok(pools)
}
