//! Which job starts next: concurrency, keys, rate, batches and outages. Pure, with the time passed in.

mod lanes;
mod outage;
mod pace;

pub(crate) use outage::Signal;
pub(crate) use pace::Pace;

use crate::Few;
use lanes::{Lanes, Waiting};
use outage::Outage;
use pace::Quota;
use std::time::Duration;
use tokio::time::Instant;

/// A hash of a job's key, which may be large. Two keys that collide only share a limit.
pub(crate) type LaneId = u64;

#[derive(Debug, Clone)]
pub(crate) struct Limits {
    pub concurrency: usize,
    pub per_key: Option<usize>,
    pub rate: Option<(u32, Duration)>,
    pub batch_size: usize,
    pub batch_wait: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { concurrency: 16, per_key: None, rate: None, batch_size: 1, batch_wait: Duration::ZERO }
    }
}

impl Limits {
    /// Whether jobs, or those of one key, run one after another.
    pub fn keeps_order(&self) -> bool {
        self.concurrency == 1 || self.per_key == Some(1)
    }

    /// How many jobs can be in handlers at once.
    pub fn capacity(&self) -> usize {
        self.concurrency.saturating_mul(self.batch_size)
    }
}

/// Stands for one call of the handler, and is given back when the call ends.
#[derive(Debug)]
pub(crate) struct Ticket {
    jobs: usize,
    keys: Vec<LaneId>,
    is_probe: bool,
}

#[derive(Debug)]
pub(crate) enum Next<T> {
    Start(Few<T>, Ticket),
    /// Nothing before this time, or with none, before a job arrives or ends.
    Wait(Option<Instant>),
}

#[derive(Debug)]
pub(crate) struct Scheduler<T> {
    limits: Limits,
    prefetch: u16,
    lanes: Lanes<T>,
    pace: Option<Pace>,
    quota: Option<Quota>,
    outage: Outage,
    /// Calls, and the jobs in them.
    running: usize,
    running_jobs: usize,
    last_finish: Option<Instant>,
}

impl<T> Scheduler<T> {
    pub fn new(limits: Limits, prefetch: u16) -> Self {
        Self {
            lanes: Lanes::new(limits.per_key.unwrap_or(usize::MAX)),
            pace: limits.rate.map(|(jobs, period)| Pace::new(jobs, period)),
            quota: limits.rate.filter(|_| limits.batch_size > 1).map(|(jobs, period)| Quota::new(jobs, period)),
            outage: Outage::Over { allowed: usize::MAX },
            running: 0,
            running_jobs: 0,
            last_finish: None,
            prefetch,
            limits,
        }
    }

    pub fn push(&mut self, job: T, key: Option<LaneId>, now: Instant) {
        self.lanes.push(Waiting { job, key, since: now });
    }

    pub fn next(&mut self, now: Instant) -> Next<T> {
        if let Err(until) = self.may_start(now) {
            return Next::Wait(until);
        }
        let Some(oldest) = self.lanes.ready.front() else { return Next::Wait(None) };
        let size = if self.outage.is_over() { self.limits.batch_size } else { 1 };
        let size = self.quota.as_mut().map_or(size, |quota| size.min(quota.left(now)));
        let (ready, due) = (self.lanes.ready.len(), oldest.since + self.limits.batch_wait);
        if ready < size && now < due {
            return Next::Wait(Some(due));
        }
        let mut keys = Vec::new();
        let jobs: Few<_> = self
            .lanes
            .ready
            .drain(..size.min(ready))
            .map(|waiting| {
                keys.extend(waiting.key);
                waiting.job
            })
            .collect();
        let ticket = self.issue(jobs.len(), keys, now);
        Next::Start(jobs, ticket)
    }

    /// Whether a call could start now and, if not, when it might.
    pub fn may_start(&self, now: Instant) -> Result<(), Option<Instant>> {
        let allowed = match self.outage {
            Outage::Over { allowed } => allowed,
            Outage::Waiting { until, .. } if now < until => return Err(Some(until)),
            Outage::Waiting { .. } => usize::MAX,
            Outage::Probing { .. } => 0,
        };
        if self.running >= allowed.min(self.limits.concurrency) {
            return Err(None);
        }
        let paced = self.pace.as_ref().and_then(|pace| pace.wait_until(now));
        paced.max(self.quota.as_ref().and_then(|quota| quota.wait_until(now))).map_or(Ok(()), |until| Err(Some(until)))
    }

    /// Starts one job ahead of those that wait.
    pub fn jump_queue(&mut self, key: Option<LaneId>, now: Instant) -> Ticket {
        self.lanes.admit(key, now);
        self.issue(1, Vec::from_iter(key), now)
    }

    pub fn has_room_for(&self, key: Option<LaneId>) -> bool {
        self.lanes.has_room_for(key)
    }

    fn issue(&mut self, jobs: usize, keys: Vec<LaneId>, now: Instant) -> Ticket {
        self.running += 1;
        self.running_jobs += jobs;
        if let Some(pace) = &mut self.pace {
            pace.spend(jobs, now);
        }
        if let Some(quota) = &mut self.quota {
            quota.spend(jobs, now);
        }
        Ticket { jobs, keys, is_probe: self.outage.start() }
    }

    pub fn finish(&mut self, ticket: Ticket, signals: impl Iterator<Item = Signal>, now: Instant) {
        self.running -= 1;
        self.running_jobs -= ticket.jobs;
        self.last_finish = Some(now);
        ticket.keys.iter().for_each(|key| self.lanes.release(key));
        self.outage.finish(ticket.is_probe, signals.max().unwrap_or(Signal::Silent), now);
    }

    /// Takes out every job that has not started.
    pub fn drain(&mut self) -> Vec<T> {
        self.lanes.drain()
    }

    /// The prefetch to consume with now. In an outage that is none, or one job to probe with.
    pub fn intake(&self, now: Instant) -> u16 {
        match self.outage {
            Outage::Over { .. } => self.prefetch,
            Outage::Waiting { until, .. } => u16::from(now >= until),
            Outage::Probing { .. } => 0,
        }
    }

    pub fn in_outage(&self) -> bool {
        !self.outage.is_over()
    }

    /// Whether jobs that wait for their keys have long filled the prefetch, while handlers stand idle.
    pub fn is_clogged(&self, now: Instant) -> bool {
        self.lanes.blocked > 0
            && self.running < self.limits.concurrency
            && self.lanes.blocked + self.running_jobs >= self.prefetch.into()
            && self.last_finish.is_none_or(|at| now > at + Duration::from_secs(10))
    }

    /// Jobs to put off, each with its delay, so that stuck keys do not fill the prefetch; and when to ask again.
    ///
    /// Jobs that must keep their order are never put off.
    pub fn shed(&mut self, may_go: impl Fn(&T) -> bool, now: Instant) -> (Vec<(T, Duration)>, Option<Instant>) {
        let room = usize::from(self.prefetch).saturating_sub(self.limits.capacity()) / 4;
        if self.limits.per_key == Some(1) || self.lanes.blocked <= room {
            return (Vec::new(), None);
        }
        // The longer a key has been busy, the longer its backlog is likely to take.
        let delay = |busy: Duration| {
            busy.clamp(Duration::from_secs(1), Duration::from_mins(1)).mul_f64(rand::random_range(0.5..1.5))
        };
        let shed = self.lanes.shed(room, may_go, now).into_iter().map(|(job, busy)| (job, delay(busy))).collect();
        (shed, Some(Lanes::<T>::next_look(now)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn limits_hold_each_key_keeps_its_order_and_every_job_runs(
            keys in prop::collection::vec(0u8..5, 1..60), ends in prop::collection::vec(any::<usize>(), 60),
            concurrency in 1usize..8, per_key in 1usize..4,
        ) {
            let now = Instant::now();
            let mut scheduler = Scheduler::new(Limits { concurrency, per_key: Some(per_key), ..Limits::default() }, 100);
            for (job, key) in keys.iter().enumerate() {
                scheduler.push(job, Some((*key).into()), now);
            }
            let (mut running, mut started) = (Vec::new(), Vec::<usize>::new());
            for end in ends {
                while let Next::Start(jobs, ticket) = scheduler.next(now) {
                    let job = jobs[0];
                    prop_assert!(started.iter().all(|&earlier| keys[earlier] != keys[job] || earlier < job));
                    started.push(job);
                    running.push((keys[job], ticket));
                    prop_assert!(running.len() <= concurrency);
                    prop_assert!(running.iter().filter(|(key, _)| *key == keys[job]).count() <= per_key);
                }
                if !running.is_empty() {
                    scheduler.finish(running.remove(end % running.len()).1, [Signal::Answered].into_iter(), now);
                }
            }
            prop_assert_eq!(started.len(), keys.len());
        }

        #[test]
        fn batches_keep_within_the_rate_in_every_period(
            rate in 1u32..40, batch_size in 2usize..50, arrivals in prop::collection::vec((0usize..60, 0u64..1500), 1..12),
        ) {
            let (period, mut now, mut starts) = (Duration::from_secs(1), Instant::now(), Vec::new());
            let mut scheduler = Scheduler::new(Limits { rate: Some((rate, period)), batch_size, ..Limits::default() }, 1000);
            for &(jobs, pause) in &arrivals {
                now += Duration::from_millis(pause);
                (0..jobs).for_each(|job| scheduler.push(job, None, now));
                loop {
                    match scheduler.next(now) {
                        Next::Start(jobs, ticket) => {
                            prop_assert!(!jobs.is_empty());
                            starts.extend(jobs.iter().map(|_| now));
                            scheduler.finish(ticket, std::iter::empty(), now);
                        }
                        Next::Wait(Some(until)) if !scheduler.lanes.ready.is_empty() => now = until,
                        Next::Wait(_) => break,
                    }
                }
            }
            prop_assert_eq!(starts.len(), arrivals.iter().map(|(jobs, _)| jobs).sum::<usize>());
            prop_assert!(starts.windows(rate as usize + 1).all(|run| run[rate as usize] >= run[0] + period));
        }
    }

    #[test]
    fn a_job_that_may_not_be_put_off_keeps_its_place_behind_its_key() {
        let now = Instant::now();
        let mut scheduler = Scheduler::new(Limits { per_key: Some(2), ..Limits::default() }, 20);
        (0..6).for_each(|job| scheduler.push(job, Some(7), now));
        let (shed, _) = scheduler.shed(|&job| job != 4, now + Duration::from_secs(1));
        assert_eq!(
            (Vec::from_iter(shed.into_iter().map(|(job, _)| job)), scheduler.drain()),
            (vec![3, 5], vec![0, 1, 2, 4])
        );
    }

    #[test]
    fn a_hanging_batch_whose_keys_fill_the_prefetch_is_a_clog() {
        let now = Instant::now();
        let mut scheduler = Scheduler::new(Limits { per_key: Some(1), batch_size: 5, ..Limits::default() }, 100);
        (0..100).for_each(|job| scheduler.push(job, Some(job % 5), now));
        assert!(matches!(scheduler.next(now), Next::Start(jobs, _) if jobs.len() == 5) && scheduler.is_clogged(now));
    }

    #[test]
    fn an_outage_is_probed_at_growing_intervals_and_left_gently() {
        let mut now = Instant::now();
        let mut scheduler = Scheduler::new(Limits::default(), 16);
        (0..100).for_each(|job| scheduler.push(job, None, now));
        let mut waits = Vec::new();
        for signal in
            [Signal::Down(None); 7].into_iter().chain([Signal::Down(Some(Duration::from_secs(90))), Signal::Answered])
        {
            let Next::Start(_, ticket) = scheduler.next(now) else { panic!("no probe") };
            scheduler.finish(ticket, [signal].into_iter(), now);
            if let Err(Some(until)) = scheduler.may_start(now) {
                waits.push((until - now).as_secs());
                now = until;
            }
        }
        assert_eq!(waits, [1, 2, 4, 8, 16, 30, 30, 90]);
        assert_eq!((0..16).filter(|_| matches!(scheduler.next(now), Next::Start(..))).count(), 2);
    }
}
