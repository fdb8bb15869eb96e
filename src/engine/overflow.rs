//! Keeps track of `<queue>.overflow`, where the surplus of busy keys waits so that other keys can pass.
//!
//! It is one queue, so keys are served from it in order. When a key's backlog would hold up a much shorter
//! one, that key's jobs are rotated to the back.

use super::{
    context::Context,
    copies::Copies,
    held::{Held, KeyId},
    interface::Action,
    schedule::Lanes,
};
use crate::format::topology::{LengthLimit, Source};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

const COUNT_EVERY: Duration = Duration::from_secs(1);

/// What the overflow may take from a queue whose length limit is not known.
const ROOM_UNDER_UNKNOWN_LIMIT: u64 = 256;

/// A key that finishes nothing for this long is rotated once, in case other workers left jobs behind it.
const HANGING: Duration = Duration::from_secs(10);

/// After a rotation there is none for this long for each job that it copied, which bounds their cost.
const REST_PER_JOB: Duration = Duration::from_millis(50);
const SHORTEST_REST: Duration = Duration::from_secs(10);

/// What this worker knows of one key's jobs in the overflow.
#[derive(Debug)]
struct Backlog {
    jobs: u32,
    last_run: Duration,
    last_progress: Instant,
}

impl Backlog {
    fn time_to_clear(&self, now: Instant, is_running: bool) -> Duration {
        let per_job = if is_running { self.last_run.max(now - self.last_progress) } else { self.last_run };
        per_job.saturating_mul(self.jobs)
    }
}

#[derive(Debug)]
struct Rotation {
    keys: BTreeSet<KeyId>,
    /// It ends when so many more jobs have arrived, which is all that were there at its start.
    left: u64,
    /// Other workers may be rotating too, and then a round is over sooner: when one of its first jobs comes back.
    /// These are their fingerprints, or `None` if the jobs cannot be told apart.
    first_jobs: Option<BTreeSet<u64>>,
}

impl Rotation {
    const FIRST_JOBS: usize = 64;

    fn is_over_at(&mut self, held: &Held, has_priorities: bool) -> bool {
        let Some(left) = self.left.checked_sub(1) else { return true };
        self.left = left;
        let Some(first_jobs) = &mut self.first_jobs else { return false };
        // Any job with a high priority comes straight back, so then every job counts as a first one.
        if has_priorities {
            return !first_jobs.insert(held.delivery.fingerprint());
        }
        if first_jobs.len() == Self::FIRST_JOBS {
            return first_jobs.contains(&held.delivery.fingerprint());
        }
        if !first_jobs.insert(held.delivery.fingerprint()) {
            self.first_jobs = None;
        }
        false
    }
}

#[derive(Debug)]
pub(super) struct Overflow {
    /// As last counted, and adjusted by this worker's own moves.
    depth: u64,
    /// Copies that the last count may have missed, and the same for the one that is under way.
    uncounted: u64,
    sent_during_count: u64,
    /// `None` while a count is under way.
    next_count: Option<Instant>,
    /// Whether it may hold keys that this worker has not seen. `None` before the first count.
    has_unknown_keys: Option<bool>,
    backlogs: BTreeMap<KeyId, Backlog>,
    rotation: Option<Rotation>,
    next_rotation: Instant,
    has_priorities: bool,
}

impl Overflow {
    pub fn new(now: Instant) -> Self {
        Self {
            depth: 0,
            uncounted: 0,
            sent_during_count: 0,
            next_count: Some(now),
            has_unknown_keys: None,
            backlogs: BTreeMap::new(),
            rotation: None,
            next_rotation: now,
            has_priorities: false,
        }
    }

    /// Each job that moves here makes room for another in the work queue, whose limit must still push back.
    pub fn room(&self, work_queue_limit: Option<LengthLimit>) -> usize {
        let most = match work_queue_limit {
            None => u64::MAX,
            Some(LengthLimit::Jobs(jobs)) => jobs / 2,
            Some(LengthLimit::Unknown) => ROOM_UNDER_UNKNOWN_LIMIT,
        };
        most.saturating_sub(self.depth + self.uncounted).try_into().unwrap_or(usize::MAX)
    }

    pub fn count_again(&mut self, now: Instant) {
        self.next_count = Some(now);
    }

    pub fn poll_count(&mut self, queue: usize, copies: &Copies, cx: &mut Context) {
        let is_in_use = self.depth + self.uncounted > 0 || !self.backlogs.is_empty() || self.has_unknown_keys.is_none();
        if is_in_use && self.next_count.take_if(|time| cx.reached(*time)).is_some() {
            self.sent_during_count = copies.originals().count() as u64;
            cx.act(Action::Count { queue, source: Source::Overflow });
        }
    }

    /// `ready` is `None` if the count failed.
    pub fn counted(&mut self, ready: Option<u64>, now: Instant) {
        self.next_count = Some(now + if ready.is_some() { COUNT_EVERY } else { COUNT_EVERY * 30 });
        (self.depth, self.uncounted) = ready.map_or((self.depth, 0), |ready| (ready, self.sent_during_count));
        self.has_unknown_keys.get_or_insert(self.depth > 0);
        let blind = self.rotation.iter_mut().filter(|rotation| rotation.first_jobs.is_none());
        blind.for_each(|rotation| rotation.left = rotation.left.min(ready.unwrap_or(0)));
        if self.depth == 0 {
            (self.rotation, self.has_unknown_keys) = (None, Some(false));
            self.backlogs.clear();
        }
    }

    fn backlog(&mut self, key: KeyId, now: Instant) -> &mut Backlog {
        self.backlogs.entry(key).or_insert(Backlog { jobs: 0, last_run: Duration::ZERO, last_progress: now })
    }

    pub fn sent(&mut self, held: &Held, now: Instant) {
        (self.depth, self.sent_during_count) = (self.depth + 1, self.sent_during_count + 1);
        self.has_priorities |= held.delivery.job.properties.priority.is_some();
        if let Some(backlog) = held.key.map(|key| self.backlog(key, now)) {
            backlog.jobs = backlog.jobs.saturating_add(1);
        }
    }

    /// Notes a job's arrival, and says whether a rotation sends it to the back again.
    pub fn arrived(&mut self, held: &Held, now: Instant) -> bool {
        self.depth = self.depth.saturating_sub(1);
        self.has_priorities |= held.delivery.job.properties.priority.is_some();
        if let Some(backlog) = held.key.map(|key| self.backlog(key, now)) {
            backlog.jobs = backlog.jobs.saturating_sub(1);
        }
        let could_tell = self.rotation.as_ref().is_some_and(|rotation| rotation.first_jobs.is_some());
        self.rotation.take_if(|rotation| rotation.is_over_at(held, self.has_priorities));
        // The job has a twin, or other workers have emptied the queue and it has come round already. A count tells.
        if could_tell && self.rotation.as_ref().is_some_and(|rotation| rotation.first_jobs.is_none()) {
            self.next_count = self.next_count.and(Some(now));
        }
        self.rotation.as_ref().zip(held.key).is_some_and(|(rotation, key)| rotation.keys.contains(&key))
    }

    pub fn ran(&mut self, key: KeyId, duration: Duration, now: Instant) {
        if let Some(backlog) = self.backlogs.get_mut(&key) {
            (backlog.last_run, backlog.last_progress) = (duration, now);
        }
    }

    /// Call it when the jobs that are held from the overflow all wait for their keys. If a rotation is worth its
    /// copies, this starts one and gives the keys that should make way.
    pub fn start_rotation(&mut self, lanes: &Lanes, cx: &mut Context) -> Option<BTreeSet<KeyId>> {
        if self.depth == 0 || !cx.reached(self.next_rotation) {
            return None;
        }
        self.next_rotation = cx.now + COUNT_EVERY;
        cx.wake_at(self.next_rotation);
        let is_starved = |key: &KeyId, backlog: &Backlog| backlog.jobs > 0 && lanes.is_idle(*key);
        let starved = self.backlogs.iter().filter(|(key, backlog)| is_starved(key, backlog));
        let shortest = starved.map(|(_, backlog)| backlog.time_to_clear(cx.now, false)).min();
        let should_make_way = |backlog: &Backlog| {
            shortest.is_some_and(|shortest| backlog.time_to_clear(cx.now, true) / 4 > shortest.max(COUNT_EVERY))
                || (self.has_unknown_keys == Some(true) && cx.now > backlog.last_progress + HANGING)
        };
        let mut keys = lanes.keys_blocking(Source::Overflow);
        keys.retain(|key| self.backlogs.get(key).is_some_and(should_make_way));
        if keys.is_empty() {
            return None;
        }
        // The starved keys get their chance now. If other workers have run their jobs, they must not ask again.
        self.backlogs.retain(|key, backlog| !is_starved(key, backlog));
        self.has_unknown_keys = Some(false);
        self.next_rotation = cx.now + SHORTEST_REST.max(REST_PER_JOB * u32::try_from(self.depth).unwrap_or(u32::MAX));
        self.rotation = Some(Rotation { keys: keys.clone(), left: self.depth, first_jobs: Some(BTreeSet::new()) });
        Some(keys)
    }
}
