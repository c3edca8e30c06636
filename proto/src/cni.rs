//! A file of the container runtime's CNI result cache, which says whose sandbox has an address.

use std::net::IpAddr;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum Corrupt {
    #[error("it is not a CNI result: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it has no K8S_POD_UID")]
    NoUid,
    #[error("{0:?} is not an address")]
    Address(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    #[serde(default)]
    cni_args: Vec<(String, String)>,
    result: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(default)]
    ips: Vec<Ip>,
}

#[derive(Deserialize)]
struct Ip {
    /// With a prefix length.
    address: String,
}

impl Record {
    pub fn parse(bytes: &[u8]) -> Result<Self, Corrupt> {
        let File { cni_args, result } = serde_json::from_slice(bytes)?;
        let argument = |name: &str| {
            cni_args.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
        };
        let address = |Ip { address }| {
            let bare = address.split_once('/').map_or(address.as_str(), |(bare, _)| bare);
            bare.parse().map_err(|_| Corrupt::Address(address.clone()))
        };
        Ok(Self {
            uid: argument("K8S_POD_UID").filter(|uid| !uid.is_empty()).ok_or(Corrupt::NoUid)?,
            namespace: argument("K8S_POD_NAMESPACE").unwrap_or_default(),
            name: argument("K8S_POD_NAME").unwrap_or_default(),
            addresses: result.ips.into_iter().map(address).collect::<Result<_, _>>()?,
        })
    }
}
