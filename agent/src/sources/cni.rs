//! Follows the container runtime's CNI result cache.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use imds_broker_proto::cni::Record;
use jiff::Timestamp;
use nix::sys::inotify::{AddWatchFlags as Mask, InitFlags, Inotify, WatchDescriptor};
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;

use crate::caller::{Directory, PodRef, Sandbox, Uid};
use crate::clock::Clock;
use crate::report::{Health, Source};

/// Files are named `<network>-<sandbox>-<interface>`.
const SUFFIX: &str = "-eth0";
/// A record holds the pod's annotations, of which there can be 256 KiB.
const MAX_BYTES: u64 = 1 << 20;
/// After one of these the folder has to be read anew.
const LOST_TRACK: Mask = Mask::IN_Q_OVERFLOW.union(Mask::IN_IGNORED).union(Mask::IN_MOVE_SELF);

pub struct CniFolder {
    path: PathBuf,
    inotify: Inotify,
    /// `None` while the folder is missing.
    watch: Mutex<Option<WatchDescriptor>>,
    directory: Arc<Directory>,
    health: Arc<Health>,
    clock: Clock,
}

impl CniFolder {
    pub fn follow(
        path: PathBuf,
        directory: Arc<Directory>,
        health: Arc<Health>,
        clock: Clock,
    ) -> anyhow::Result<Arc<Self>> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .context("cannot watch --cni-results; fs.inotify.max_user_instances may be used up")?;
        #[expect(
            deprecated,
            reason = "unsound only for a descriptor that it does not own; its successor is unsafe"
        )]
        let events =
            AsyncFd::with_interest(inotify.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        health.expect(Source::Cni);
        let folder =
            Arc::new(Self { path, inotify, watch: Mutex::new(None), directory, health, clock });
        if let Err(error) = folder.attach(&mut folder.watch.lock()) {
            let message = format!("cannot read --cni-results {}: {error}", folder.path.display());
            anyhow::ensure!(error.kind() == ErrorKind::NotFound, message);
            folder.health.fail(
                &Source::Cni,
                message + "; new pods wait for the API server until it appears",
            );
        }
        let follower = folder.clone();
        tokio::spawn(async move {
            loop {
                // The timeout is for a folder that is missing, from which no event can come.
                if let Ok(Ok(mut ready)) = timeout(Duration::from_secs(1), events.readable()).await
                {
                    ready.clear_ready();
                }
                follower.catch_up();
            }
        });
        Ok(folder)
    }

    /// Takes in every change that has been made so far. With none, that is one system call.
    pub fn catch_up(&self) {
        let mut watch = self.watch.lock();
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                if event.mask.intersects(LOST_TRACK)
                    && (*watch == Some(event.wd) || event.mask.contains(Mask::IN_Q_OVERFLOW))
                {
                    let _ = watch.take().map(|lost| self.inotify.rm_watch(lost));
                    self.directory.update(|cluster| cluster.sandboxes().reset(Vec::new()));
                } else if let Some(file) = event
                    .name
                    .as_ref()
                    .and_then(|name| name.to_str())
                    .filter(|name| name.ends_with(SUFFIX))
                {
                    let sandbox = self.read(file);
                    self.directory.update(|cluster| match sandbox {
                        Some(sandbox) => cluster.sandboxes().apply(sandbox),
                        None => cluster.sandboxes().delete(file),
                    });
                }
            }
        }
        if watch.is_none() {
            let _ = self.attach(&mut watch);
        }
    }

    /// Watches first and lists second, so that no change falls between the two.
    fn attach(&self, watch: &mut Option<WatchDescriptor>) -> io::Result<()> {
        let changes = Mask::IN_CLOSE_WRITE
            | Mask::IN_ATTRIB
            | Mask::IN_MOVE
            | Mask::IN_DELETE
            | Mask::IN_MOVE_SELF;
        let added = self.inotify.add_watch(&self.path, changes | Mask::IN_ONLYDIR)?;
        let names = fs::read_dir(&self.path)?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let sandboxes = names
            .filter(|name| name.ends_with(SUFFIX))
            .filter_map(|name| self.read(&name))
            .collect();
        self.directory.update(|cluster| cluster.sandboxes().reset(sandboxes));
        self.health.confirm(&Source::Cni);
        *watch = Some(added);
        Ok(())
    }

    fn read(&self, file: &str) -> Option<Sandbox> {
        self.try_read(file).unwrap_or_else(|error| {
            let path = self.path.join(file);
            self.health.fail(&Source::Cni, format!("the CNI record {path:?} is ignored: {error}"));
            None
        })
    }

    /// `None` for a record that is gone, not yet written, or left from before the node last booted.
    fn try_read(&self, file: &str) -> anyhow::Result<Option<Sandbox>> {
        let opened = match File::open(self.path.join(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let written = Timestamp::try_from(opened.metadata()?.modified()?)?;
        let booted = self
            .clock
            .now()
            .checked_sub(Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME)?))?;
        let mut bytes = Vec::new();
        opened.take(MAX_BYTES).read_to_end(&mut bytes)?;
        if written < booted || bytes.is_empty() {
            return Ok(None);
        }
        let Record { uid, namespace, name, addresses } = Record::parse(&bytes)?;
        self.health.confirm(&Source::Cni);
        Ok(Some(Sandbox {
            file: file.into(),
            pod: PodRef { uid: Uid(uid.into()), namespace, name },
            addresses,
            written,
        }))
    }
}
