//! Who is blamed when a caller's time runs out.

use futures_util::future::{BoxFuture, join_all};
use imds_broker_proto::audit::Mode;

use super::*;

/// An IMDS that takes this long over every call.
struct Takes(Duration);

impl Transport for Takes {
    fn send(&self, _: http::Request<Bytes>) -> BoxFuture<'_, Exchange> {
        Box::pin(async {
            sleep(self.0).await;
            Ok(http::Response::new(Bytes::from_static(b"{}")))
        })
    }
}

/// What eight callers get who all ask at once, and wait for two seconds.
async fn outcomes(each_takes: Duration) -> Vec<Result<(), Fault>> {
    let imds = Imds::new(Takes(each_takes), Arc::new(Metrics::new(Mode::Enforce).unwrap()));
    let deadline = clock::instant() + Duration::from_secs(2);
    let call = || Call::token(&TokenRequest { selector: None, resource: "api://slow".into() });
    let flights = (0..8).map(|_| imds.launch(&Party::Broker, call(), drop).unwrap());
    join_all(flights.map(|flight| flight.wait(&Party::Broker, deadline))).await
}

#[tokio::test(start_paused = true)]
async fn time_spent_in_line_is_blamed_on_the_budget_even_if_the_call_has_just_begun() {
    let outcomes = outcomes(Duration::from_millis(900)).await;
    assert_eq!(outcomes[..2], vec![Ok(()); 2]);
    assert_eq!(outcomes[2..], vec![Err(Fault::Throttled(Throttle::Budget)); 6]);
}

#[tokio::test(start_paused = true)]
async fn a_line_that_stands_still_is_blamed_on_imds() {
    let slow = Err(Fault::unavailable("is slow to answer"));
    assert_eq!(outcomes(Duration::from_secs(10)).await, vec![slow; 8]);
}
