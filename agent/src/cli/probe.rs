//! `imds-broker probe`.

use std::path::PathBuf;
use std::process::ExitCode;

use imds_broker_proto::admin::{Question, Status};

use super::output::print;
use crate::admin;

/// Exit 0 if the broker on the admin socket is ready
///
/// For a startup probe. During an upgrade two brokers share their ports, so an HTTP probe could be
/// answered by the old one.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The broker's admin socket
    #[arg(long, env = "IMDS_BROKER_ADMIN_SOCKET", value_name = "PATH")]
    admin_socket: PathBuf,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let line =
            admin::ask(&self.admin_socket, &serde_json::to_string(&Question::Status)?).await?;
        let status: Status = admin::decode(&line)?;
        print(if status.ready {
            "ready".into()
        } else {
            format!("not ready: {}", status.problems.join("; "))
        })?;
        Ok(super::verdict(status.ready))
    }
}
