//! Gets a token with azure_identity. The calling convention is in ../../README.md.

use std::process::ExitCode;

use azure_core::credentials::{AccessToken, TokenCredential};
use azure_identity::{ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId};

fn token(args: &[String]) -> azure_core::Result<AccessToken> {
    let user_assigned_id = match args[2].as_str() {
        "client-id" => Some(UserAssignedId::ClientId(args[3].clone())),
        "object-id" => Some(UserAssignedId::ObjectId(args[3].clone())),
        "resource-id" => Some(UserAssignedId::ResourceId(args[3].clone())),
        _ => None,
    };
    let options = ManagedIdentityCredentialOptions { user_assigned_id, ..Default::default() };
    let credential = ManagedIdentityCredential::new(Some(options))?;
    let scope = format!("{}/.default", args[1]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(credential.get_token(&[&scope], None))
}

fn main() -> ExitCode {
    match token(&std::env::args().collect::<Vec<_>>()) {
        Ok(token) => {
            println!("{}", token.token.secret());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
