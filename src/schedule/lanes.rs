//! The jobs that wait in a worker: in arrival order, but for those whose key has enough running.

use super::LaneId;
use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};
use tokio::time::Instant;

/// A key whose next job has waited this long is stuck, and not merely busy.
const STUCK: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Waiting<T> {
    pub job: T,
    pub key: Option<LaneId>,
    pub since: Instant,
}

#[derive(Debug)]
struct Lane<T> {
    /// Jobs that are ready or running.
    admitted: usize,
    blocked: VecDeque<Waiting<T>>,
    busy_since: Instant,
}

#[derive(Debug)]
pub(super) struct Lanes<T> {
    pub ready: VecDeque<Waiting<T>>,
    pub blocked: usize,
    lanes: HashMap<LaneId, Lane<T>>,
    per_key: usize,
}

impl<T> Lanes<T> {
    pub fn new(per_key: usize) -> Self {
        Self { ready: VecDeque::new(), blocked: 0, lanes: HashMap::new(), per_key }
    }

    pub fn push(&mut self, waiting: Waiting<T>) {
        match waiting.key.and_then(|key| self.lanes.get_mut(&key)) {
            Some(lane) if lane.admitted >= self.per_key => {
                lane.blocked.push_back(waiting);
                self.blocked += 1;
            }
            _ => {
                self.admit(waiting.key, waiting.since);
                self.ready.push_back(waiting);
            }
        }
    }

    pub fn has_room_for(&self, key: Option<LaneId>) -> bool {
        key.and_then(|key| self.lanes.get(&key)).is_none_or(|lane| lane.admitted < self.per_key)
    }

    pub fn admit(&mut self, key: Option<LaneId>, now: Instant) {
        if let Some(key) = key {
            let new = || Lane { admitted: 0, blocked: VecDeque::new(), busy_since: now };
            self.lanes.entry(key).or_insert_with(new).admitted += 1;
        }
    }

    /// One of the key's jobs has left, so its next one is ready.
    pub fn release(&mut self, key: &LaneId) {
        let Some(lane) = self.lanes.get_mut(key) else { return };
        if lane.admitted <= self.per_key
            && let Some(next) = lane.blocked.pop_front()
        {
            self.blocked -= 1;
            self.ready.push_back(next);
        } else if lane.admitted > 1 {
            lane.admitted -= 1;
        } else {
            self.lanes.remove(key);
        }
    }

    /// Takes out every waiting job.
    pub fn drain(&mut self) -> Vec<T> {
        let blocked: Vec<_> = self.lanes.values_mut().flat_map(|lane| lane.blocked.drain(..)).collect();
        self.blocked = 0;
        let ready = std::mem::take(&mut self.ready);
        ready.iter().filter_map(|waiting| waiting.key.as_ref()).for_each(|key| self.release(key));
        ready.into_iter().chain(blocked).map(|waiting| waiting.job).collect()
    }

    /// Takes those of the newest jobs of stuck keys that `may_go`, leaving each key its share of `room`. Each
    /// job comes with how long its key has been busy.
    pub fn shed(&mut self, room: usize, may_go: impl Fn(&T) -> bool, now: Instant) -> Vec<(T, Duration)> {
        let is_stuck = |lane: &&mut Lane<T>| lane.blocked.front().is_some_and(|next| now >= next.since + STUCK);
        let stuck: Vec<_> = self.lanes.values_mut().filter(is_stuck).collect();
        // A key keeps one, so that it stays known as stuck.
        let share = (room / stuck.len().max(1)).max(1);
        let mut shed = Vec::new();
        for lane in stuck {
            let surplus = lane.blocked.drain(share.min(lane.blocked.len())..);
            let (going, staying): (Vec<_>, Vec<_>) = surplus.partition(|waiting| may_go(&waiting.job));
            lane.blocked.extend(staying);
            shed.extend(going.into_iter().map(|waiting| (waiting.job, now - lane.busy_since)));
        }
        self.blocked -= shed.len();
        shed
    }

    /// When a key that is not stuck now may be.
    pub fn next_look(now: Instant) -> Instant {
        now + STUCK
    }
}
