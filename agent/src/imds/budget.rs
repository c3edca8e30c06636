//! Keeps calls to IMDS within its quota, and shares them out fairly.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout_at;

use super::Party;
use super::queue::FairQueue;
use crate::clock::{self, Instant};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    per_second: usize,
    at_once: usize,
}

impl Quota {
    /// IMDS allows a VM 20 a second and 5 at once. Two brokers, in an upgrade, still leave the kubelet some.
    pub const IDENTITY: Self = Self { per_second: 8, at_once: 2 };
    /// IMDS allows a VM 5 a second.
    pub const METADATA: Self = Self { per_second: 2, at_once: 2 };

    /// A longer line could not be served before its callers' deadline.
    fn line_length(self) -> usize {
        4 * self.per_second
    }
}

/// A call's place in line. Every party that waits for the call queues the same ticket, and the
/// first to reach the front starts it: nobody waits behind a busy pod because it asked first.
#[derive(Clone)]
pub struct Ticket(Arc<Mutex<Place>>);

struct Place {
    sender: Option<oneshot::Sender<Permit>>,
    punched: Option<Instant>,
}

impl Ticket {
    pub fn is_waiting(&self) -> bool {
        self.0.lock().sender.is_some()
    }

    /// Whether IMDS has had the call for long enough to be the one to blame for a wait.
    pub fn is_overdue(&self) -> bool {
        self.0.lock().punched.is_some_and(|at| at + SECOND < clock::instant())
    }

    fn punch(self) -> Option<oneshot::Sender<Permit>> {
        let mut place = self.0.lock();
        place.sender.take().inspect(|_| place.punched = Some(clock::instant()))
    }
}

/// The right to have one call under way.
pub struct Permit(Arc<Budget>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.state.lock().running -= 1;
        self.0.changed.notify_one();
    }
}

pub struct Budget {
    quota: Quota,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    waiting: FairQueue<Ticket>,
    /// Prefetches, which get only what nobody else wants.
    spare: FairQueue<Ticket>,
    running: usize,
    /// When each call of the last second began.
    starts: VecDeque<Instant>,
}

impl Budget {
    pub fn start(quota: Quota) -> Arc<Self> {
        let budget = Arc::new(Self { quota, state: Mutex::default(), changed: Notify::new() });
        tokio::spawn(budget.clone().hand_out());
        budget
    }

    /// Takes a place in line, unless the party's line is full.
    pub fn enter(&self, party: &Party) -> Option<(Ticket, oneshot::Receiver<Permit>)> {
        let (sender, permit) = oneshot::channel();
        let ticket = Ticket(Arc::new(Mutex::new(Place { sender: Some(sender), punched: None })));
        self.second(party, &ticket).then_some((ticket, permit))
    }

    /// Puts a ticket in the party's line too, if there is room.
    pub fn second(&self, party: &Party, ticket: &Ticket) -> bool {
        let mut state = self.state.lock();
        let line = match party {
            Party::Pod(pod) => state.waiting.line(&pod.id.namespace, &pod.id.uid.0),
            Party::Prefetch(pod) => state.spare.line(&pod.id.namespace, &pod.id.uid.0),
            Party::Broker => state.waiting.line("", ""),
        };
        line.retain(|queued| queued.is_waiting());
        let has_room = line.len() < self.quota.line_length();
        if has_room && !line.iter().any(|queued| Arc::ptr_eq(&queued.0, &ticket.0)) {
            line.push_back(ticket.clone());
            self.changed.notify_one();
        }
        has_room
    }

    /// Starts nothing for a second. IMDS has said that the node is over its quota, whoever used it up.
    pub fn back_off(&self) {
        self.state.lock().starts = vec![clock::instant(); self.quota.per_second].into();
    }

    /// Whether the line stands still because IMDS does not finish the calls that it has.
    pub fn is_stalled(&self) -> bool {
        let state = self.state.lock();
        state.running == self.quota.at_once
            && state.starts.back().is_none_or(|&at| at + SECOND < clock::instant())
    }

    pub fn queue_length(&self) -> usize {
        self.state.lock().waiting.len()
    }

    async fn hand_out(self: Arc<Self>) {
        loop {
            // A permit that nobody takes is dropped, which needs the lock: so it is sent without it.
            let next = self.state.lock().next(self.quota, clock::instant());
            match next {
                Ok(sender) => drop(sender.send(Permit(self.clone()))),
                Err(Some(retry)) => drop(timeout_at(retry, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }
}

impl State {
    /// The call to start now, or else the time at which the passing of time alone could free one.
    fn next(
        &mut self,
        quota: Quota,
        now: Instant,
    ) -> Result<oneshot::Sender<Permit>, Option<Instant>> {
        self.starts.retain(|&start| now < start + SECOND);
        let has_room = self.running < quota.at_once && self.starts.len() < quota.per_second;
        let has_spare = self.running == 0 && self.starts.len() < quota.per_second / 2;
        let sender = (has_room.then(|| self.waiting.next(Ticket::punch)).flatten())
            .or_else(|| has_spare.then(|| self.spare.next(Ticket::punch)).flatten())
            .ok_or(self.starts.front().map(|&start| start + SECOND))?;
        self.running += 1;
        self.starts.push_back(now);
        Ok(sender)
    }
}
