//! Facts about the node that IMDS supplies when Kubernetes does not.

use std::time::Duration;

use imds_broker_proto::identity::Id;
use imds_broker_proto::refusal::{Refusal, Unresolved};
use imds_broker_proto::request::{DocumentRequest, Route};
use serde::Deserialize;

use super::Broker;
use crate::caller::{KUBELET_TAG, Node};
use crate::clock::{self, Instant};
use crate::imds::{Fault, Party};

#[derive(Deserialize)]
struct Instance {
    compute: Compute,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Compute {
    resource_id: Option<Id>,
    #[serde(default)]
    tags_list: Vec<Tag>,
}

#[derive(Deserialize)]
struct Tag {
    name: String,
    value: String,
}

impl Broker {
    /// The kubelet identity's client ID: from the flag, else the node's label, else the scale set's tag.
    pub fn kubelet<'a>(&'a self, node: Option<&'a Node>) -> Option<&'a Id> {
        let label = || node?.kubelet_client_id.as_ref();
        self.settings.kubelet_client_id.as_ref().or_else(label).or_else(|| self.kubelet_tag.get())
    }

    pub(super) async fn read_kubelet_tag(
        &self,
        party: &Party,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let tags = self.compute(party, deadline).await?.tags_list;
        let id = tags
            .into_iter()
            .find(|tag| tag.name.eq_ignore_ascii_case(KUBELET_TAG))
            .map(|tag| Id::from(tag.value));
        let id = id.filter(Id::is_guid).ok_or(Refusal::IdentityUnresolved(Unresolved::Kubelet))?;
        self.kubelet_tag.get_or_init(|| id);
        Ok(())
    }

    /// Puts the scale set into a refusal whose fix needs it. The refusal does not wait long for that.
    pub(super) async fn name_machine(
        &self,
        mut refusal: Refusal,
        node: Option<&Node>,
        party: &Party,
        deadline: Instant,
    ) -> Refusal {
        if let Refusal::IdentityNotAttached { machine, .. }
        | Refusal::SystemIdentityNotEnabled { machine } = &mut refusal
        {
            *machine = node.and_then(|node| node.machine.clone());
            if machine.is_none() {
                let compute = self
                    .compute(party, deadline.min(clock::instant() + Duration::from_secs(2)))
                    .await;
                *machine = compute.ok().and_then(|compute| compute.resource_id?.machine());
            }
        }
        refusal
    }

    async fn compute(&self, party: &Party, deadline: Instant) -> Result<Compute, Fault> {
        let request = DocumentRequest::new(Route::Instance, Some("2021-02-01"));
        let answer = self.documents.get(party, &request, deadline).await?;
        let instance = serde_json::from_slice::<Instance>(&answer.body);
        Ok(instance.map_err(|_| Fault::unavailable("gave no instance document"))?.compute)
    }
}
