//! `imds-broker intercept`.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::signal::unix::{SignalKind, signal};

use super::output::print;
use crate::intercept;

/// Change the nftables table that redirects the metadata address
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Remove the table from this node, so that pods reach IMDS directly again
    Remove {
        /// How long to wait for a running broker to stop
        #[arg(long, value_name = "DURATION", default_value = "0s")]
        #[arg(value_parser = humantime::parse_duration)]
        wait: Duration,
    },
    /// Redirect this pod's own traffic to its sidecar, from an init container with NET_ADMIN
    Sidecar {
        /// The metadata service that the pod's containers dial
        #[arg(long, env = "IMDS_BROKER_UPSTREAM", value_name = "URL", value_parser = address_of)]
        upstream: SocketAddrV4,
        /// Where the sidecar listens
        #[arg(long, env = "IMDS_BROKER_LISTEN", value_name = "ADDR")]
        #[arg(default_value = "127.0.0.1:2590")]
        listen: SocketAddrV4,
        /// The user that the sidecar runs as, and no other container. Its traffic is left alone
        #[arg(long, env = "IMDS_BROKER_SIDECAR_UID", value_name = "UID")]
        sidecar_uid: u32,
    },
    /// Stand in for a broker that is switched off: lift the start-up taint, and wait for SIGTERM
    #[command(hide = true)]
    Idle {
        #[arg(long, env = "IMDS_BROKER_NODE_NAME")]
        node_name: Option<String>,
        #[arg(long, env = "IMDS_BROKER_STARTUP_TAINT", requires = "node_name")]
        startup_taint: Option<String>,
    },
    /// Wait until the DaemonSet that runs `intercept remove` is ready on every node
    #[command(hide = true)]
    AwaitRemoval {
        daemon_set: String,
        #[arg(long, value_parser = humantime::parse_duration)]
        wait: Duration,
    },
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Remove { wait } => print(match intercept::remove(wait).await? {
                true => "removed the table `ip imds-broker`",
                false => "there is no table `ip imds-broker`",
            })?,
            Command::Sidecar { upstream, listen, sidecar_uid } => {
                intercept::redirect_to_sidecar(upstream, listen, sidecar_uid)?;
                print(format!("{upstream} leads to {listen}, except for user {sidecar_uid}"))?;
            }
            Command::Idle { node_name, startup_taint } => {
                idle(node_name.zip(startup_taint)).await?;
            }
            Command::AwaitRemoval { daemon_set, wait } => {
                let client = kube::Client::try_default().await?;
                intercept::await_rollout(client, &daemon_set, wait).await.map_err(|cause| {
                    anyhow!(
                        "the DaemonSet {daemon_set} may have left the table on some nodes: \
                         {cause}; there, run `nft delete table ip imds-broker` or reboot"
                    )
                })?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn idle(taint: Option<(String, String)>) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    if let Some((node, key)) = taint {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let client = kube::Client::try_default().await?;
        tokio::spawn(async move { intercept::lift_taint(client, &node, &key).await });
    }
    terminate.recv().await;
    Ok(())
}

fn address_of(url: &str) -> anyhow::Result<SocketAddrV4> {
    let url: http::Uri = url.parse()?;
    let host = url.host().filter(|_| url.scheme_str() == Some("http"));
    let address = host.and_then(|host| host.parse::<Ipv4Addr>().ok());
    let address = address.context("expected http:// and an IPv4 address")?;
    Ok(SocketAddrV4::new(address, url.port_u16().unwrap_or(80)))
}
