//! Jobs on their way to the suspects: when each may be moved, and when it may start there.

use crate::{
    engine::{
        context::Context,
        held::{Held, KeyId},
        interface::Receipt,
    },
    text,
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

/// The longest that any job waits for a move to be confirmed.
const CONFIRM_PATIENCE: Duration = Duration::from_secs(1);

/// Enough for an ack to leave the process.
const ACK_TIME: Duration = Duration::from_millis(5);

/// A consumer that has room and gets no suspect for this long has had all that were there.
const LULL: Duration = Duration::from_millis(250);

/// The suspects that were in the broker before this worker subscribed to them.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum Leftovers {
    #[default]
    Coming,
    NoneSince(Instant),
    Arrived,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Moves {
    leftovers: Leftovers,
    /// Flagged jobs that wait for their turn.
    flagged: VecDeque<Held>,
    /// The keys of flagged jobs that were moved and have not arrived, and when that last changed.
    in_transit: VecDeque<Option<KeyId>>,
    last_progress: Option<Instant>,
    /// For each move that is not confirmed, the hash of its job's body.
    unconfirmed: BTreeMap<Receipt, u64>,
    /// By that hash, when a moved job may start. If it killed the process before its original was acked,
    /// there would be two of it.
    not_before: BTreeMap<u64, Instant>,
    arrived: VecDeque<(Held, u64)>,
    /// Jobs that must keep their order, and were delivered after those that are on their way.
    behind: VecDeque<Held>,
}

impl Moves {
    pub fn wait_for_turn(&mut self, held: Held) {
        self.flagged.push_back(held);
    }

    /// The next flagged job to move, if fewer than `most` are in transit. `is_free` says whether a key has no job
    /// here, on a queue where each key runs one at a time.
    pub fn next_flagged(
        &mut self,
        most: usize,
        patience: Option<Duration>,
        is_free: Option<impl Fn(KeyId) -> bool>,
        cx: &mut Context,
    ) -> Option<Held> {
        self.flagged.front()?;
        self.forget_strays(patience, cx);
        if self.in_transit.len() >= most {
            return None;
        }
        let is_coming = |key| self.in_transit.contains(&key) || self.arrived.iter().any(|(held, _)| held.key == key);
        let could_start = |held: &Held| {
            is_free.as_ref().zip(held.key).is_none_or(|(is_free, key)| is_free(key) && !is_coming(held.key))
        };
        let held = self.flagged.remove(self.flagged.iter().position(could_start)?)?;
        self.expect(&held, cx.now);
        Some(held)
    }

    /// Whether the suspects may still have jobs from before. `has_room` is `None` while they have no consumer here.
    pub fn awaits_leftovers(&mut self, has_room: Option<bool>, cx: &mut Context) -> bool {
        self.leftovers = match (self.leftovers, has_room) {
            (Leftovers::Arrived, Some(_)) => Leftovers::Arrived,
            (Leftovers::Coming, Some(true)) => Leftovers::NoneSince(cx.now),
            (waiting, Some(true)) => waiting,
            _ => Leftovers::Coming,
        };
        if matches!(self.leftovers, Leftovers::NoneSince(since) if cx.reached(since + LULL)) {
            self.leftovers = Leftovers::Arrived;
        }
        self.leftovers != Leftovers::Arrived
    }

    /// The job is about to be moved, and should then come back to this worker.
    pub fn expect(&mut self, held: &Held, now: Instant) {
        self.in_transit.push_back(held.key);
        self.last_progress = Some(now);
    }

    /// A move is confirmed or a suspect has ended, so the broker can send the next.
    pub fn made_room(&mut self, now: Instant) {
        self.last_progress = self.last_progress.and(Some(now));
    }

    /// With no suspect arriving within the patience, the moved jobs went to other workers.
    fn forget_strays(&mut self, patience: Option<Duration>, cx: &mut Context) {
        let patience = patience.filter(|_| self.unconfirmed.is_empty());
        if patience.is_some_and(|patience| self.last_progress.take_if(|at| cx.reached(*at + patience)).is_some()) {
            self.in_transit.clear();
        }
    }

    pub fn wait_behind(&mut self, held: Held) {
        self.behind.push_back(held);
    }

    /// The jobs that waited behind others, once those have arrived. With `by_key`, only a key's own jobs count.
    pub fn take_unhindered(&mut self, by_key: bool, patience: Option<Duration>, cx: &mut Context) -> Vec<Held> {
        if self.behind.is_empty() {
            return Vec::new();
        }
        self.forget_strays(patience, cx);
        let held_ahead = self.flagged.iter().chain(self.arrived.iter().map(|(held, _)| held)).map(|held| held.key);
        let ahead = BTreeSet::from_iter(held_ahead.chain(self.in_transit.iter().copied()));
        let is_hindered = |held: &Held| if by_key { ahead.contains(&held.key) } else { !ahead.is_empty() };
        let (hindered, free): (Vec<_>, _) = self.behind.drain(..).partition(is_hindered);
        self.behind.extend(hindered);
        free
    }

    pub fn is_moving_jobs(&self) -> bool {
        self.is_holding_jobs() || !self.in_transit.is_empty()
    }

    pub fn sent(&mut self, held: &Held, now: Instant) {
        let hash = text::hash(&held.delivery.job.body);
        self.unconfirmed.insert(held.receipt, hash);
        self.not_before.insert(hash, now + CONFIRM_PATIENCE);
    }

    /// The job has been acked, or has gone back to the broker with its channel.
    pub fn settled(&mut self, receipt: Receipt, now: Instant) {
        if let Some(hash) = self.unconfirmed.remove(&receipt) {
            self.made_room(now);
            // A sweep for each move would take quadratic time.
            if self.not_before.len() > self.unconfirmed.len() * 2 {
                self.not_before.retain(|_, time| *time > now);
            }
            self.not_before.insert(hash, now + ACK_TIME);
        }
    }

    /// Whether no job should start yet. A channel's first deliveries are those of the last crash, and another
    /// crash before they are moved would count against them again.
    pub fn holds_up_starts(&self, channel_opened_at: Option<Instant>, cx: &mut Context) -> bool {
        self.unconfirmed.len() > self.in_transit.len()
            && channel_opened_at.is_some_and(|at| !cx.reached(at + CONFIRM_PATIENCE))
    }

    pub fn arrive(&mut self, suspect: Held, now: Instant) {
        self.in_transit.remove(self.in_transit.iter().position(|&key| key == suspect.key).unwrap_or(0));
        self.last_progress = Some(now);
        if self.leftovers != Leftovers::Arrived {
            self.leftovers = Leftovers::Coming;
        }
        let hash = text::hash(&suspect.delivery.job.body);
        self.arrived.push_back((suspect, hash));
    }

    /// The next suspect that may be scheduled.
    pub fn next_arrived(&mut self, cx: &mut Context) -> Option<Held> {
        let may_start = |(_, hash): &mut (Held, u64)| self.not_before.get(hash).is_none_or(|&time| cx.reached(time));
        self.arrived.pop_front_if(may_start).map(|(held, _)| held)
    }

    pub fn is_holding_jobs(&self) -> bool {
        !self.flagged.is_empty() || !self.arrived.is_empty() || !self.behind.is_empty()
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Held> {
        self.flagged.iter().chain(&self.behind).chain(self.arrived.iter().map(|(held, _)| held))
    }

    /// Takes out the waiting jobs that `should_go`.
    pub fn take(&mut self, should_go: impl Fn(&Held) -> bool) -> Vec<Held> {
        let mut taken = Vec::new();
        for waiting in [&mut self.flagged, &mut self.behind] {
            let (gone, kept): (Vec<_>, Vec<_>) = waiting.drain(..).partition(&should_go);
            taken.extend(gone);
            waiting.extend(kept);
        }
        let (arrived, kept): (Vec<_>, Vec<_>) = self.arrived.drain(..).partition(|(held, _)| should_go(held));
        self.arrived.extend(kept);
        taken.extend(arrived.into_iter().map(|(held, _)| held));
        taken
    }
}
