//! The whole request path against the simulator, in one process and on a clock that tests control.

mod chaos;
mod fairness;
mod lifetime;
mod model;
mod properties;

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use imds_broker_proto::policy;
use imds_broker_proto::refusal::Reason;
use serde_json::{Value, json};

use super::{Broker, Settings};
use crate::caller::{Change, Origin, Pod, Visitor};
use crate::clock::{self, Clock};
use crate::imds::{Exchange, Transport};
use crate::server::respond;
use crate::sim::{Config, Simulator};

const VAULT: &str = "https://vault.azure.net";

impl Transport for Simulator {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'_, Exchange> {
        Box::pin(async { Ok(self.handle(request).await) })
    }
}

/// Runs one case of many on a runtime of its own, so that its broker's tasks end with it.
fn paused<T>(case: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(case)
}

struct Rig {
    broker: Arc<Broker>,
    imds: Simulator,
    clock: Clock,
}

#[derive(Debug)]
struct Got {
    reason: Reason,
    body: Value,
    /// The simulator's name for the identity in the token.
    identity: Option<&'static str>,
    claims: Value,
}

impl Rig {
    fn new(config: Config) -> Self {
        let clock = Clock::fake();
        let imds = Simulator::new(config, clock.clone());
        Self {
            broker: Broker::start(Settings::default(), imds.clone(), clock.clone()).unwrap(),
            imds,
            clock,
        }
    }

    /// A rig in which every pod may have the identity `payments` for everything.
    fn permissive(config: Config) -> Self {
        let rig = Self::new(config);
        let identity = json!({"type": "UserAssigned", "clientId": rig.imds.identity("payments").unwrap().client_id, "resources": ["*"]});
        rig.set_policies(vec![json!({"subjects": [{"namespaces": ["*"], "serviceAccounts": ["*"]}], "identities": [identity]})]);
        rig
    }

    fn set_policies(&self, specs: Vec<Value>) {
        let read = |(index, spec)| {
            let metadata = json!({"name": format!("policy-{index}")});
            let manifest = json!({"apiVersion": policy::API_VERSION, "kind": policy::KIND, "metadata": metadata, "spec": spec});
            policy::read_object(manifest).unwrap().into()
        };
        let policies = specs.into_iter().enumerate().map(read).collect();
        self.broker
            .directory
            .update(|cluster| cluster.change_policies(Origin::Cluster, Change::Reset(policies)));
    }

    fn add_pod(&self, namespace: &str, number: u8) -> IpAddr {
        let address = IpAddr::from([10, 0, 0, number]);
        let pod = Pod {
            addresses: vec![address],
            ..Pod::named(namespace, &format!("pod-{number}"), "default")
        };
        self.broker.directory.update(|cluster| cluster.change_pods(Change::Apply(pod)));
        address
    }

    async fn token(&self, from: IpAddr, resource: &str) -> Got {
        self.query(from, &format!("resource={resource}")).await
    }

    async fn query(&self, from: IpAddr, query: &str) -> Got {
        let request = http::Request::get(format!("/metadata/identity/oauth2/token?{query}"))
            .header("metadata", "true");
        let (head, body) = request.body(String::new()).unwrap().into_parts();
        let (_, reply) =
            respond(&self.broker, &Visitor::new(from), &head, body, clock::instant()).await;
        let body: Value = serde_json::from_slice(&reply.body).unwrap();
        let payload = body["access_token"].as_str().map(|jwt| {
            let json = base64::engine::general_purpose::URL_SAFE_NO_PAD
                .decode(jwt.split('.').nth(1).unwrap());
            serde_json::from_slice::<Value>(&json.unwrap()).unwrap()
        });
        let identity = payload.as_ref().map(|claims| {
            let has = |name: &&str| claims["appid"] == self.imds.identity(name).unwrap().client_id;
            model::IDENTITIES.into_iter().find(has).unwrap_or("an identity without claims")
        });
        Got { reason: reply.reason, body, identity, claims: payload.unwrap_or_default() }
    }
}

impl Got {
    fn seconds(&self, key: &str) -> i64 {
        self.body[key].as_str().unwrap().parse().unwrap()
    }
}
