//! Gives each AKS pod the Azure managed identity that policy grants it, or a clear reason why not.
//!
//! This library exists for the `imds-broker` binary. Its only public item is the command line.

mod azure;
mod cli;
mod clock;
mod intercept;
mod seniority;
#[cfg(feature = "demo")]
mod sim;

pub use cli::Cli;
