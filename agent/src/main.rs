//! The `imds-broker` binary.

use std::process::ExitCode;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    imds_broker::Cli::parse().run().await
}
