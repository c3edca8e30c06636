//! Which node pools a command is about, and where their nodes and policies come from.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use imds_broker_proto::policy::{self, IdentityPolicy};
use imds_broker_proto::yaml;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::Value;

use crate::azure::id::ScaleSetId;
use crate::azure::pools::{self, Pool};

/// The most keys and values in one document: enough for a List of several thousand Nodes.
const MAX_VALUES: usize = 5_000_000;

#[derive(Debug, clap::Args)]
pub struct Targets {
    /// A scale set's or a VM's resource ID [default: those of the cluster's nodes]
    #[arg(long, value_name = "ID")]
    vmss: Vec<ScaleSetId>,
    /// Read Nodes from this file, as `kubectl get nodes -o yaml` prints them, and not the cluster
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// Read policies from this file, and not the cluster
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
}

impl Targets {
    pub fn has_policy_files(&self) -> bool {
        !self.policy.is_empty()
    }

    pub fn is_whole_cluster(&self) -> bool {
        self.vmss.is_empty() && self.nodes.is_none()
    }

    /// Calls the cluster only for what the flags leave open.
    pub async fn load(
        &self,
        with_policies: bool,
    ) -> anyhow::Result<(Vec<Pool>, Vec<IdentityPolicy>)> {
        let policies = match with_policies {
            false => Vec::new(),
            true if self.has_policy_files() => read_policies(&self.policy)?,
            true => list_policies().await.context("cannot list the cluster's policies")?,
        };
        let needs_labels = policies.iter().any(|policy| policy.spec.node_selector.is_some());
        let nodes = match &self.nodes {
            Some(path) => read_nodes(path).with_context(|| path.display().to_string())?,
            None if self.vmss.is_empty() || needs_labels => {
                list_nodes().await.context("cannot list the cluster's nodes")?
            }
            None => Vec::new(),
        };
        Ok((pools::group(&self.vmss, nodes)?, policies))
    }
}

async fn list_nodes() -> anyhow::Result<Vec<Node>> {
    Ok(Api::all(kube::Client::try_default().await?).list(&ListParams::default()).await?.items)
}

/// Objects of other kinds are left out, so that the broker's `--pods` file will do.
fn read_nodes(path: &Path) -> anyhow::Result<Vec<Node>> {
    let mut objects = Vec::new();
    yaml::read_documents(&std::fs::read(path)?, MAX_VALUES, |mut document: Value| match document
        .get_mut("items")
    {
        Some(Value::Array(items)) => objects.append(items),
        _ => objects.push(document),
    })?;
    let nodes = objects.into_iter().filter(|object| object["kind"] == "Node");
    Ok(nodes.map(serde_json::from_value).collect::<Result<_, _>>()?)
}

fn read_policies(paths: &[PathBuf]) -> anyhow::Result<Vec<IdentityPolicy>> {
    let mut policies = Vec::new();
    for path in paths {
        let reading = policy::read_file(&std::fs::read(path)?);
        if let Some(error) = reading.errors().next() {
            bail!("{}:{}: {}", path.display(), error.at, error.message);
        }
        policies.extend(reading.policies.into_iter().map(|it| it.1));
    }
    Ok(policies)
}

async fn list_policies() -> anyhow::Result<Vec<IdentityPolicy>> {
    let kind = GroupVersionKind::gvk(policy::GROUP, policy::VERSION, policy::KIND);
    let resource = ApiResource::from_gvk_with_plural(&kind, policy::PLURAL);
    let api = Api::<DynamicObject>::all_with(kube::Client::try_default().await?, &resource);
    let objects = match api.list(&ListParams::default()).await {
        Ok(list) => list.items,
        Err(kube::Error::Api(status)) if status.code == 404 => {
            eprintln!("warning: the cluster has no IdentityPolicy resource yet");
            Vec::new()
        }
        Err(error) => return Err(error.into()),
    };
    let mut policies = Vec::new();
    for object in objects {
        let name = object.metadata.name.clone().unwrap_or_default();
        match policy::read_object(serde_json::to_value(object)?) {
            Ok(policy) => policies.push(policy),
            Err(why) => eprintln!("warning: policy {name} is invalid and grants nothing: {why}"),
        }
    }
    Ok(policies)
}
