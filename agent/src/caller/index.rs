//! Which pod has an address.
//!
//! The runtime's record comes first: it is there before a pod's first packet, and it changes before
//! an address passes on. The API server lags in both, so it counts only where there is no record.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use imds_broker_proto::refusal::Unknown;

use super::sandboxes::Sandboxes;
use super::{Pod, PodRef, Uid};

/// A caller that cannot be served, with the pods that it might be.
#[derive(Clone, Debug, PartialEq)]
pub struct Stranger {
    pub cause: Unknown,
    pub suspects: Vec<PodRef>,
}

impl Stranger {
    pub fn may_become_known(&self) -> bool {
        self.cause != Unknown::Moved
    }
}

impl From<Unknown> for Stranger {
    fn from(cause: Unknown) -> Self {
        Self { cause, suspects: Vec::new() }
    }
}

#[derive(Default)]
pub struct PodIndex {
    pods: HashMap<Uid, Arc<Pod>>,
    /// The pods that the API server shows at each address.
    claims: HashMap<IpAddr, Vec<Arc<Pod>>>,
    pub sandboxes: Sandboxes,
    /// In a sidecar, the one pod from which every call comes.
    pub sole: Option<PodRef>,
}

impl PodIndex {
    pub fn apply(&mut self, pod: Pod) {
        self.delete(&pod.id.uid);
        let pod = Arc::new(pod);
        for &address in pod.addresses.iter().filter(|_| pod.can_call()) {
            self.claims.entry(address).or_default().push(pod.clone());
        }
        self.pods.insert(pod.id.uid.clone(), pod);
    }

    pub fn delete(&mut self, uid: &Uid) {
        let Some(pod) = self.pods.remove(uid) else { return };
        for address in &pod.addresses {
            if let Some(claimants) = self.claims.get_mut(address) {
                claimants.retain(|claimant| claimant.id.uid != *uid);
                if claimants.is_empty() {
                    self.claims.remove(address);
                }
            }
        }
    }

    pub fn reset(&mut self, pods: Vec<Pod>) {
        self.pods.clear();
        self.claims.clear();
        pods.into_iter().for_each(|pod| self.apply(pod));
    }

    pub fn get(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        self.pods.get(uid)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.values()
    }

    /// The pod that has `address`. The watch may not have delivered it yet.
    pub fn owner(&self, address: IpAddr) -> Result<&PodRef, Stranger> {
        let claimed = || self.claims.get(&address).into_iter().flatten().map(|pod| &pod.id);
        (self.sole.as_ref().map(Ok))
            .or_else(|| only(self.sandboxes.at(address)))
            .or_else(|| only(claimed().filter(|pod| !self.sandboxes.knows(&pod.uid))))
            .unwrap_or_else(|| Err(Unknown::Address.into()))
    }
}

/// The one pod among `claimants`, or `None` if there is none.
fn only<'a>(
    claimants: impl Iterator<Item = &'a PodRef> + Clone,
) -> Option<Result<&'a PodRef, Stranger>> {
    let mut rest = claimants.clone();
    let first = rest.next()?;
    Some(match rest.all(|other| other.uid == first.uid) {
        true => Ok(first),
        false => {
            Err(Stranger { cause: Unknown::Contested, suspects: claimants.cloned().collect() })
        }
    })
}
