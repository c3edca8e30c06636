//! What the broker answers to operators, to the kubelet and to Prometheus. Pods' tokens never pass here.

mod monitor;
mod socket;
mod status;

pub use self::monitor::serve_monitor;
pub use self::socket::{AdminSocket, ask};
