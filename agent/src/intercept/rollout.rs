//! Waits for a DaemonSet to be ready on every node. Helm cannot do that for a hook.

use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::Api;

use crate::clock;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Waits for the DaemonSet `name` in the client's namespace. The error says what was still missing.
pub async fn await_rollout(
    client: kube::Client,
    name: &str,
    patience: Duration,
) -> Result<(), String> {
    let daemon_sets = Api::<DaemonSet>::default_namespaced(client);
    let started = clock::instant();
    loop {
        let daemon_set = daemon_sets.get(name).await.map_err(|error| error.to_string());
        let progress = daemon_set.and_then(|daemon_set| ready_everywhere(&daemon_set));
        if progress.is_ok() || clock::instant() - started >= patience {
            return progress;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn ready_everywhere(daemon_set: &DaemonSet) -> Result<(), String> {
    // Until the controller has looked, the status reads as zero of zero nodes.
    let status = (daemon_set.status.as_ref())
        .filter(|status| status.observed_generation >= daemon_set.metadata.generation)
        .ok_or("its controller has not seen it yet")?;
    match (status.number_ready, status.desired_number_scheduled) {
        (ready, nodes) if ready >= nodes => Ok(()),
        (ready, nodes) => Err(format!("it is ready on {ready} of {nodes} nodes")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn progress(observed: Option<i64>, ready: i32, nodes: i32) -> Result<(), String> {
        let status = json!({
            "observedGeneration": observed, "numberReady": ready, "desiredNumberScheduled": nodes,
        });
        let daemon_set = json!({"metadata": {"generation": 1}, "status": status});
        ready_everywhere(&serde_json::from_value(daemon_set).unwrap())
    }

    #[test]
    fn a_daemon_set_is_done_only_once_it_was_seen_and_every_node_is_ready() {
        assert!(progress(None, 0, 0).is_err());
        assert_eq!(progress(Some(1), 2, 3), Err("it is ready on 2 of 3 nodes".into()));
        assert_eq!(progress(Some(1), 3, 3), Ok(()));
    }
}
