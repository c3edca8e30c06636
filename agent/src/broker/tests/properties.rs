//! What holds for any policies, pod and request.

use fastrand::Rng;

use super::model::{self, ANY, Ask, IDENTITIES, Policy};
use super::*;

const SEEDS: u64 = 250;

struct Case {
    policies: Vec<Policy>,
    pod: Pod,
    asks: Vec<Ask>,
    attached: Vec<&'static str>,
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let imds = Simulator::new(Config::default(), Clock::fake());
        // Some nodes have the kubelet's identity alone, on which IMDS falls back to it.
        let is_bare = rng.u8(..5) == 0;
        Self {
            policies: (0..rng.usize(..8)).map(|_| Policy::random(rng, &imds)).collect(),
            pod: Pod { addresses: vec![[10, 0, 0, 1].into()], ..model::random_pod(rng, "pod") },
            asks: (0..8).map(|_| Ask::random(rng, &imds)).collect(),
            attached: IDENTITIES
                .into_iter()
                .filter(|name| *name == "kubelet" || (!is_bare && rng.u8(..4) > 0))
                .collect(),
        }
    }

    async fn run(&self) -> (Rig, Vec<Got>) {
        let rig = Rig::new(Config::default());
        for name in IDENTITIES {
            rig.imds.set_attached(name, self.attached.contains(&name)).unwrap();
        }
        rig.set_policies(self.policies.iter().map(Policy::spec).collect());
        rig.broker.directory.update(|cluster| cluster.change_pods(Change::Apply(self.pod.clone())));
        let mut replies = Vec::new();
        for ask in &self.asks {
            replies.push(rig.query(self.pod.addresses[0], &ask.query).await);
        }
        (rig, replies)
    }

    fn expected(&self, ask: &Ask) -> Option<&'static str> {
        match model::granted(&self.policies, &self.pod, ask)? {
            ANY if self.attached.contains(&"system") => Some("system"),
            ANY => Some(self.attached[0]).filter(|_| self.attached.len() == 1),
            identity => Some(identity).filter(|identity| self.attached.contains(identity)),
        }
    }
}

fn for_each_seed(check: impl AsyncFn(u64, &mut Rng)) {
    (0..SEEDS).for_each(|seed| paused(check(seed, &mut Rng::with_seed(seed))));
}

#[test]
fn a_pod_gets_exactly_the_tokens_that_it_is_granted() {
    let served = std::cell::Cell::new(0);
    for_each_seed(async |seed, rng| {
        let case = Case::random(rng);
        let (rig, replies) = case.run().await;
        for (ask, got) in case.asks.iter().zip(replies) {
            assert_eq!(got.identity, case.expected(ask), "seed {seed}: {ask:?} got {}", got.body);
            if got.identity.is_some() {
                assert_eq!(got.claims["aud"], ask.spelt, "seed {seed}");
                served.set(served.get() + 1);
            }
        }
        for call in rig.imds.requests().iter().filter(|call| call.target.contains("_id=")) {
            let is_granted = call
                .identity
                .as_ref()
                .is_none_or(|name| model::mentions(&case.policies, &case.pod, name));
            assert!(is_granted, "seed {seed}: fetched {}", call.target);
        }
    });
    assert!(
        served.get() > SEEDS,
        "only {} requests were granted, which tests too little",
        served.get()
    );
}

#[test]
fn the_order_of_policies_and_of_their_entries_never_matters() {
    for_each_seed(async |seed, rng| {
        let mut case = Case::random(rng);
        let outcomes = |(_, replies): (Rig, Vec<Got>)| {
            Vec::from_iter(replies.iter().map(|got| (got.reason, got.identity)))
        };
        let before = outcomes(case.run().await);
        rng.shuffle(&mut case.policies);
        case.policies.iter_mut().for_each(|policy| rng.shuffle(&mut policy.entries));
        assert_eq!(outcomes(case.run().await), before, "seed {seed}: {:#?}", case.asks);
    });
}
