//! The audit log: one line of JSON for each record, on standard output.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};

use imds_broker_proto::audit::Record;

const BACKLOG: usize = 1024;

/// Writes from a thread of its own, so that a reader who stalls cannot stall pods.
pub struct AuditLog(SyncSender<String>);

impl AuditLog {
    pub fn start() -> Self {
        let (sender, lines) = mpsc::sync_channel(BACKLOG);
        std::thread::spawn(move || {
            lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))
        });
        Self(sender)
    }

    /// Whether the record could be queued.
    pub fn write(&self, record: &Record) -> bool {
        serde_json::to_string(record).is_ok_and(|line| self.0.try_send(line).is_ok())
    }
}
