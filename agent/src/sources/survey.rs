//! Lists any resource once, for the operator's commands.

use anyhow::{Context, bail};
use serde_json::Value;

use super::Kubernetes;
use super::watch::Feed;

impl Kubernetes {
    /// What `read` makes of each object under the API path `group`. Outside the core group, a
    /// resource that the cluster does not have has no objects.
    pub async fn survey<T>(
        &self,
        group: &str,
        plural: &'static str,
        fields: Option<&str>,
        read: fn(Value) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let (group, fields) = (group.into(), fields.map(Into::into));
        let feed = Feed { plural, group, fields, convert: read, apply: |_, _| {} };
        match feed.list(&self.client).await {
            Ok((items, _)) => items
                .into_iter()
                .collect::<Result<_, _>>()
                .with_context(|| format!("cannot read the cluster's {plural}")),
            Err(error) => match error.downcast_ref() {
                Some(kube::Error::Api(status)) if status.is_not_found() => match &*feed.group {
                    "/api/v1" => {
                        bail!("the server has no {plural}: check the address in your kubeconfig")
                    }
                    _ => Ok(Vec::new()),
                },
                _ => bail!(feed.explain(&error)),
            },
        }
    }
}
