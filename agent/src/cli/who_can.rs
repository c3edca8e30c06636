//! `imds-broker who-can`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use imds_broker_proto::admin::{Access, Question, Reach};
use imds_broker_proto::identity::Id;
use imds_broker_proto::policy::IdentityType;

use super::output::{Output, table};
use crate::admin::Whereabouts;

/// Show the policies and pods that reach an identity
///
/// This also says whose the ID in an Azure error is. Exits 0 if the broker grants that identity.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The identity's client ID, object ID or resource ID
    #[arg(value_parser = id)]
    id: Id,
    #[command(flatten)]
    whereabouts: Whereabouts,
    #[command(flatten)]
    output: Output,
}

fn id(text: &str) -> Result<Id, &'static str> {
    let is_name = |id: &Id| id.is_guid() || id.is_user_assigned_identity() || id.is_machine();
    Some(Id::new(text.trim()))
        .filter(is_name)
        .ok_or("expected a GUID, or the resource ID of an identity or a scale set")
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (answers, silent) =
            self.whereabouts.find().await?.gather(&Question::WhoCan(self.id.clone())).await?;
        silent.iter().for_each(|warning| eprintln!("warning: {warning}"));
        let reach = merge(answers.into_iter().map(|(_, reach)| reach));
        self.output.print(&reach, |reach| text(&self.id, reach))?;
        Ok(super::verdict(is_handed_out(&reach)))
    }
}

fn merge(answers: impl Iterator<Item = Reach>) -> Reach {
    let (mut names, mut unchecked) = (None, None::<Vec<String>>);
    let mut pods: BTreeMap<Access, BTreeSet<String>> = BTreeMap::new();
    for reach in answers {
        names = names.or(reach.names);
        // Every node has every policy, and it takes only one to settle an entry.
        unchecked
            .get_or_insert_with(|| reach.unchecked.clone())
            .retain(|entry| reach.unchecked.contains(entry));
        for mut access in reach.grants {
            let on_node = std::mem::take(&mut access.pods);
            pods.entry(access).or_default().extend(on_node);
        }
    }
    let grants = pods
        .into_iter()
        .map(|(access, pods)| Access { pods: pods.into_iter().collect(), ..access })
        .collect();
    Reach { names, grants, unchecked: unchecked.unwrap_or_default() }
}

/// `Any` covers every ID there is, so it counts only for an identity that a node is known to have.
fn is_handed_out(reach: &Reach) -> bool {
    reach.grants.iter().any(|access| access.kind != IdentityType::Any || reach.names.is_some())
}

fn text(id: &Id, reach: &Reach) -> String {
    let mut parts = Vec::from_iter(
        reach.names.iter().map(|names| format!("This is the identity with {names}.")),
    );
    if !is_handed_out(reach) {
        let caveat = if reach.grants.is_empty() {
            ""
        } else {
            " These pods could ask for it if their node has it:"
        };
        let why = if reach.unchecked.is_empty() {
            ": no policy names it"
        } else {
            ", as far as can be seen"
        };
        parts.push(format!("{id} is none that the broker hands out{why}.{caveat}"));
    }
    if !reach.grants.is_empty() {
        let row = |Access { policy, kind, resources, pods }: &Access| {
            let pods = if pods.is_empty() { "none running".into() } else { pods.join("\n") };
            [policy.clone(), format!("{kind:?}"), resources.join("\n"), pods]
        };
        parts.push(table(["POLICY", "TYPE", "RESOURCES", "PODS"], reach.grants.iter().map(row)));
    }
    if !reach.unchecked.is_empty() {
        parts.push(format!(
            "No token has shown the other names of these, so it could be one of them:\n  {}",
            reach.unchecked.join("\n  ")
        ));
    }
    parts.join("\n\n")
}
