//! Gathers what a migration starts from, out of files or the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use imds_broker_proto::policy::{self, IdentityPolicy};
use imds_broker_proto::yaml;
use serde_json::Value;

use super::daemon::is_true;
use super::objects::{Binding, Exception, Identity, Key};
use super::{Workload, printable};
use crate::caller::{Namespace, Node};
use crate::sources::{Kubernetes, Manifest, files, kubernetes};

const GROUP: &str = "/apis/aadpodidentity.k8s.io/v1";
const SECRETS_STORE: &str = "/apis/secrets-store.csi.x-k8s.io/v1";
const IDENTITY: &str = "AzureIdentity";
const BINDING: &str = "AzureIdentityBinding";
const EXCEPTION: &str = "AzurePodIdentityException";

/// The most keys and values in one document: a List from kubectl has up to a thousand for each pod.
const MAX_VALUES: usize = 4_000_000;

#[derive(Debug, Default)]
pub struct Inventory {
    pub(super) identities: BTreeMap<Key, Identity>,
    pub(super) bindings: BTreeMap<Key, Binding>,
    pub(super) exceptions: BTreeMap<Key, Exception>,
    pub(super) workloads: BTreeMap<Key, Workload>,
    /// Policies that are there already. They add to what a pod gets, and can change its default.
    pub(super) policies: BTreeMap<String, IdentityPolicy>,
    pub(super) namespaces: Vec<Namespace>,
    pub(super) nodes: Vec<Node>,
    /// The SecretProviderClasses that fetch their pods' tokens from NMI.
    pub(super) secrets_classes: BTreeSet<Key>,
    /// What could not be listed, each with the reason.
    pub(super) unchecked: Vec<String>,
    /// The objects that were put in `default` for want of a namespace.
    pub(super) homeless: Vec<String>,
    /// How many objects of each other kind the files held.
    pub(super) skipped: BTreeMap<String, usize>,
}

impl Inventory {
    pub async fn from_cluster(api: &Kubernetes) -> anyhow::Result<Self> {
        let mut inventory = Self::default();
        for (kind, plural) in [
            (IDENTITY, "azureidentities"),
            (BINDING, "azureidentitybindings"),
            (EXCEPTION, "azurepodidentityexceptions"),
        ] {
            for object in api.survey(GROUP, plural, None, Ok).await? {
                inventory.add(object, kind, None)?;
            }
        }
        let workload = |object| Ok((Key::of(&object), Workload::read(object)?));
        inventory.workloads.extend(api.survey("/api/v1", "pods", None, workload).await?);

        // RBAC refuses even a resource that is not installed, so these two must not stop the rest.
        if let Err(error) = inventory.list_policies(api).await {
            inventory.unchecked.push(format!("the policies that exist already: {error:#}"));
        }
        match api.survey(SECRETS_STORE, "secretproviderclasses", None, Ok).await {
            Ok(classes) => classes.iter().for_each(|class| inventory.add_secrets_class(class)),
            Err(error) => inventory.unchecked.push(format!("Key Vault volumes: {error:#}")),
        }
        Ok(inventory)
    }

    async fn list_policies(&mut self, api: &Kubernetes) -> anyhow::Result<()> {
        // An invalid policy grants nothing, so it does not count.
        let valid = |object| Ok(policy::read_object(object).ok());
        let group = format!("/apis/{}", policy::API_VERSION);
        let policies = api.survey(&group, policy::PLURAL, None, valid).await?;
        self.policies.extend(policies.into_iter().flatten().map(|it| (it.name.clone(), it)));
        if !self.policies.is_empty() {
            self.namespaces = api.list(kubernetes::namespaces()).await?;
            self.nodes = api.list(kubernetes::nodes(None)).await?;
        }
        Ok(())
    }

    /// `namespace` is for the objects that name none.
    pub fn from_files(paths: &[PathBuf], namespace: Option<&str>) -> anyhow::Result<Self> {
        let mut inventory = Self::default();
        for path in paths {
            let source = if path == "-" { Path::new("/dev/stdin") } else { path };
            let bytes = files::read(files::Kind::Pods, source).map_err(|why| anyhow!(why))?;
            let mut added = Ok(());
            let read = yaml::read_documents(&bytes, MAX_VALUES, |object| {
                if added.is_ok() {
                    added = inventory.add(object, "", namespace);
                }
            });
            let path = path.display();
            added.map_err(|error| anyhow!("{path}: {}", printable(&format!("{error:#}"))))?;
            read.map_err(|error| anyhow!("{path}:{}", printable(&error.to_string())))?;
        }
        Ok(inventory)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.identities.is_empty() && self.bindings.is_empty() && self.exceptions.is_empty()
    }

    /// The items of a PodList have no kind of their own, so one is `implied`.
    pub(super) fn add(
        &mut self,
        mut object: Value,
        implied: &str,
        namespace: Option<&str>,
    ) -> anyhow::Result<()> {
        let kind = object["kind"].as_str().unwrap_or(implied).to_owned();
        ensure!(object.is_object() && !kind.is_empty(), "a document has no kind");
        if let Some(implied) = kind.strip_suffix("List") {
            let items: Option<Vec<Value>> = serde_json::from_value(object["items"].take())
                .with_context(|| format!("the items of a {kind}"))?;
            return items.into_iter().flatten().try_for_each(|it| self.add(it, implied, namespace));
        }

        let mut key = Key::of(&object);
        if [IDENTITY, BINDING, EXCEPTION, "Pod"].contains(&kind.as_str()) {
            ensure!(!key.name.is_empty(), "{kind}: metadata.name must be text, and is required");
            let written = &mut object["metadata"]["namespace"];
            ensure!(
                written.is_null() || written.is_string(),
                "{kind} {}: metadata.namespace must be text: put it in quotes",
                key.name
            );
            if key.namespace.is_empty() {
                self.homeless.extend(namespace.is_none().then(|| format!("{kind} {}", key.name)));
                key.namespace = namespace.unwrap_or("default").into();
                *written = key.namespace.as_str().into();
            }
        }
        let what = format!("{kind} {}", key.to_string().trim_start_matches('/'));
        self.file(kind, key, object).context(what)
    }

    fn add_secrets_class(&mut self, class: &Value) {
        let setting = class["spec"]["parameters"]["usePodIdentity"].as_str().unwrap_or_default();
        if is_true(setting.trim()) {
            self.secrets_classes.insert(Key::of(class));
        }
    }

    fn file(&mut self, kind: String, key: Key, object: Value) -> anyhow::Result<()> {
        match kind.as_str() {
            IDENTITY => keep(&mut self.identities, key, Identity::read(&object)?)?,
            BINDING => keep(&mut self.bindings, key, Binding::read(&object)?)?,
            EXCEPTION => keep(&mut self.exceptions, key, Exception::read(&object)?)?,
            "Pod" => keep(&mut self.workloads, key, Workload::read(object)?)?,
            "Namespace" => self.namespaces.push(serde_json::from_value::<Manifest>(object)?.into()),
            "Node" => self.nodes.push(serde_json::from_value::<Manifest>(object)?.into()),
            "SecretProviderClass" => self.add_secrets_class(&object),
            policy::KIND => {
                let policy = policy::read_object(object).map_err(|why| anyhow!(why))?;
                keep(&mut self.policies, key.name, policy)?;
            }
            // A misspelt kind must not pass for somebody else's object.
            _ if kind != "AzureAssignedIdentity"
                && object["apiVersion"].as_str().is_some_and(|it| it.starts_with("aadpodid")) =>
            {
                bail!("unknown kind; expected {IDENTITY}, {BINDING} or {EXCEPTION}")
            }
            _ => *self.skipped.entry(kind).or_default() += 1,
        }
        Ok(())
    }
}

/// The same object in two files is no mistake, unless the two differ.
fn keep<K: Ord, T: PartialEq>(table: &mut BTreeMap<K, T>, key: K, item: T) -> anyhow::Result<()> {
    ensure!(table.get(&key).is_none_or(|first| *first == item), "appears twice, and differs");
    table.insert(key, item);
    Ok(())
}
