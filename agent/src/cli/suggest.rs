//! `imds-broker suggest`.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use imds_broker_proto::admin::{Observations, Question};
use imds_broker_proto::audit::Mode;
use imds_broker_proto::policy::IdentityPolicy;
use serde_json::json;

use super::output::{Output, count};
use crate::admin::Whereabouts;
use crate::admin::suggest::{Traffic, read_log};

/// Print the least policies that keep what audit mode saw working
///
/// There is one for each service account whose traffic is not yet granted. Read them before you apply
/// them: they grant whatever pods took. Exits 1 if some traffic could not be taken into account.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Saved audit logs, or - for standard input; by default, what the running brokers remember
    #[arg(value_name = "AUDIT_LOG")]
    logs: Vec<PathBuf>,
    /// Also cover traffic that policies already grant
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    whereabouts: Whereabouts,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut traffic = Traffic::default();
        if self.logs.is_empty() {
            ask_brokers(self.whereabouts, &mut traffic).await?;
        }
        for path in &self.logs {
            let name = path.display().to_string();
            let read = match name.as_str() {
                "-" => read_log("standard input", io::stdin().lock(), &mut traffic),
                _ => File::open(path)
                    .and_then(|file| read_log(&name, BufReader::new(file), &mut traffic)),
            };
            read.with_context(|| format!("cannot read {name}"))?;
        }
        let manifests: Vec<_> =
            traffic.policies(self.all).iter().map(IdentityPolicy::manifest).collect();
        let yaml = serde_saphyr::to_string_multiple(&manifests)?;
        self.output
            .print(&json!({"apiVersion": "v1", "kind": "List", "items": manifests}), |_| {
                yaml.trim_end().into()
            })?;
        traffic.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        eprintln!("{} suggested", count(manifests.len(), "policy", "policies"));
        Ok(super::verdict(traffic.warnings.is_empty()))
    }
}

async fn ask_brokers(whereabouts: Whereabouts, traffic: &mut Traffic) -> anyhow::Result<()> {
    let (answers, silent) =
        whereabouts.find().await?.gather::<Observations>(&Question::Observations).await?;
    traffic.warnings = silent;
    if let Some((node, latest)) = answers.iter().max_by_key(|(_, seen)| seen.since) {
        eprintln!(
            "Brokers remember traffic since they started; the latest, on node {node}, did so at {:.0}.",
            latest.since
        );
    }
    for (node, Observations { mode, records, incomplete, .. }) in answers {
        if mode != Mode::Audit {
            traffic.warnings.push(format!("node {node}: its broker is not in audit mode"));
        }
        let overflowed = |namespace| {
            format!(
                "node {node}: namespace {namespace} had more traffic than is remembered; use the audit log"
            )
        };
        traffic.warnings.extend(incomplete.iter().map(overflowed));
        records.into_iter().for_each(|record| traffic.add(record));
    }
    Ok(())
}
