//! What the container runtime has recorded: whose sandbox has which address.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use lru::LruCache;

use super::{PodRef, Uid};

/// Far more pods than can end on one node before the API server shows the first of them gone.
const RETIRED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    pub file: String,
    pub pod: PodRef,
    pub addresses: Vec<IpAddr>,
    pub written: Timestamp,
}

impl Sandbox {
    fn supersedes(&self, other: &Self) -> bool {
        let shares_address = self.addresses.iter().any(|address| other.addresses.contains(address));
        self.written > other.written && (self.pod.uid == other.pod.uid || shares_address)
    }
}

pub struct Sandboxes {
    by_file: HashMap<String, Arc<Sandbox>>,
    /// The newest record of each address; several if they were written at the same moment.
    by_address: HashMap<IpAddr, Vec<Arc<Sandbox>>>,
    /// When each pod's newest record was written.
    by_pod: HashMap<Uid, Timestamp>,
    /// Pods that have had a record removed.
    retired: LruCache<Uid, ()>,
}

impl Default for Sandboxes {
    fn default() -> Self {
        Self {
            by_file: HashMap::default(),
            by_address: HashMap::default(),
            by_pod: HashMap::default(),
            retired: LruCache::new(RETIRED),
        }
    }
}

impl Sandboxes {
    pub fn apply(&mut self, sandbox: Sandbox) {
        if let Some(replaced) = self.by_file.insert(sandbox.file.clone(), Arc::new(sandbox)) {
            self.retired.put(replaced.pod.uid.clone(), ());
        }
        self.reindex();
    }

    /// Records that this one superseded go with it, or the address would fall back to an earlier owner.
    pub fn delete(&mut self, file: &str) {
        let Some(gone) = self.by_file.get(file).cloned() else { return };
        for (_, sandbox) in
            self.by_file.extract_if(|name, other| name == file || gone.supersedes(other))
        {
            self.retired.put(sandbox.pod.uid.clone(), ());
        }
        self.reindex();
    }

    pub fn reset(&mut self, sandboxes: Vec<Sandbox>) {
        for (_, sandbox) in self.by_file.drain() {
            self.retired.put(sandbox.pod.uid.clone(), ());
        }
        self.by_file
            .extend(sandboxes.into_iter().map(|sandbox| (sandbox.file.clone(), Arc::new(sandbox))));
        self.reindex();
    }

    /// The pods whose current sandbox has the newest record of `address`.
    pub fn at(&self, address: IpAddr) -> impl Iterator<Item = &PodRef> + Clone {
        let newest = self.by_address.get(&address).into_iter().flatten();
        newest
            .filter(|sandbox| self.by_pod.get(&sandbox.pod.uid) == Some(&sandbox.written))
            .map(|sandbox| &sandbox.pod)
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodRef> {
        self.by_file.values().map(|sandbox| &sandbox.pod)
    }

    /// Whether the runtime has spoken of this pod, so that the API server's word no longer counts.
    pub fn knows(&self, uid: &Uid) -> bool {
        self.by_pod.contains_key(uid) || self.retired.contains(uid)
    }

    fn reindex(&mut self) {
        self.by_address.clear();
        self.by_pod.clear();
        for sandbox in self.by_file.values() {
            let written = self.by_pod.entry(sandbox.pod.uid.clone()).or_insert(sandbox.written);
            *written = sandbox.written.max(*written);
            for &address in &sandbox.addresses {
                let newest = self.by_address.entry(address).or_default();
                match newest
                    .first()
                    .map_or(Ordering::Greater, |other| sandbox.written.cmp(&other.written))
                {
                    Ordering::Greater => *newest = vec![sandbox.clone()],
                    Ordering::Equal => newest.push(sandbox.clone()),
                    Ordering::Less => {}
                }
            }
        }
    }
}
