//! Gives each AKS pod the Azure managed identity that policy grants it, or a clear reason why not.
//!
//! This library exists for the `imds-broker` binary. Its only public item is the command line.

mod admin;
mod azure;
mod broker;
mod caller;
mod cli;
mod clock;
mod daemon;
mod imds;
mod intercept;
mod migrate;
mod policy;
mod preflight;
mod report;
mod seniority;
mod server;
#[cfg(feature = "demo")]
mod sim;
mod sources;
mod tokens;

pub use cli::Cli;
