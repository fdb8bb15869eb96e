//! One work queue's part of the engine. The files beside this one each add one duty to [`Queue`]:
//!
//! - `job.rs` is a job's life, from its delivery to its ack. Start there.
//! - `intake.rs` decides how many jobs to hold from each source, and gives the others back.
//! - `copy.rs` addresses a job's copy, and acks the original when that is confirmed.
//! - `prefetch.rs` reads ahead when jobs are quick, and passes the surplus on when they are not.
//! - `returned.rs` keeps the queue's order through restarts that follow each other closely.
//! - `single_active.rs` keeps to the rules of a queue that only one worker consumes at a time.
//! - `state.rs` says what the queue is doing.

mod copy;
mod intake;
mod job;
mod prefetch;
mod returned;
mod single_active;
mod state;

use super::{
    TIME_AFTER_GRACE,
    calls::Calls,
    context::Context,
    copies::Copies,
    crash_guard::{Disconnects, Moves, QuarantineQueue, Restriction},
    held::Held,
    interface::{Action, QueueState},
    outage::Outage,
    overflow::Overflow,
    pauses::FleetPause,
    schedule::Scheduler,
    setup::SetupStatus,
    subscriptions::Subscriptions,
};
use crate::{
    error::{ErrorKind, Result},
    format::{
        limits::Reply,
        topology::{Depth, LengthLimit, QueueTraits, Source},
    },
    settings::Settings,
};
use jiff::Timestamp;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// How often to count the jobs that other workers may have left in quarantine.
const COUNT_QUARANTINE_EVERY: Duration = Duration::from_secs(5);

/// How far a shutdown has come.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Running,
    /// Running jobs may finish. No other starts, but for quick ones that were read ahead.
    Draining,
    /// Running handlers are dropped.
    GraceOver,
    /// Copies are not waited for any longer.
    Closing,
}

/// What the rest of the engine has decided for the queue.
#[derive(Debug)]
pub(super) struct Orders {
    pub stage: Stage,
    pub standing: SetupStatus,
    pub restriction: Restriction,
    pub is_paused: bool,
    pub fleet_pause: FleetPause,
    /// Whether the worker is shutting down because it cannot go on.
    pub has_failed: bool,
}

#[derive(Debug)]
pub(super) struct Queue {
    pub orders: Orders,
    pub subscriptions: Subscriptions,
    /// Something that the queue needs was found missing. The engine takes this.
    pub needs_repair: bool,
    pub panics_in_a_row: u32,
    pub is_closed: bool,

    index: usize,
    name: Arc<str>,
    settings: Settings,
    scheduler: Scheduler,
    calls: Calls,
    copies: Copies,
    outage: Outage,
    /// Whether the store of its shared limits does not answer.
    is_store_down: bool,
    overflow: Overflow,
    traits: QueueTraits,
    moves: Moves,
    disconnects: Disconnects,
    quarantined: Quarantined,
    standby: single_active::Standby,
    read_aheads: prefetch::ReadAheads,
    returned: returned::Returned,
    /// In a shutdown, until when jobs that were read ahead may start.
    finishing_until: Option<Instant>,
    is_interrupted: bool,
    last_finish: Instant,
    /// When the last handler ended in a shutdown.
    drained_at: Option<Instant>,
    reported: state::Reported,
}

/// What is known of `<queue>.quarantine`.
#[derive(Debug)]
struct Quarantined {
    has_jobs: bool,
    /// The worker may not count them, and has not fetched one.
    is_guess: bool,
    is_fetching: bool,
    fetched_at: Instant,
    /// `None` while a count is under way.
    next_count: Option<Instant>,
    /// When the first count was asked for, until it is answered.
    first_count: Option<Instant>,
}

impl Queue {
    pub fn new(index: usize, settings: Settings, cx: &mut Context) -> Self {
        Self {
            orders: Orders {
                stage: Stage::Running,
                standing: SetupStatus::default(),
                restriction: Restriction::None,
                is_paused: false,
                fleet_pause: FleetPause::Unknown,
                has_failed: false,
            },
            subscriptions: Subscriptions::new(index),
            overflow: Overflow::new(cx.now),
            traits: QueueTraits::default(),
            needs_repair: false,
            panics_in_a_row: 0,
            is_closed: false,
            index,
            name: settings.layout.name.as_str().into(),
            scheduler: Scheduler::new(settings.limits.clone(), cx),
            calls: Calls::default(),
            copies: Copies::default(),
            outage: Outage::new(settings.pause_after, cx.wall),
            is_store_down: false,
            moves: Moves::default(),
            disconnects: Disconnects::default(),
            quarantined: Quarantined {
                has_jobs: false,
                is_guess: false,
                is_fetching: false,
                fetched_at: cx.now,
                next_count: Some(cx.now),
                first_count: None,
            },
            standby: Default::default(),
            read_aheads: prefetch::ReadAheads::new(&settings, cx.now),
            returned: Default::default(),
            finishing_until: None,
            is_interrupted: false,
            last_finish: cx.now,
            drained_at: None,
            reported: state::Reported::new(QueueState::Connecting),
            settings,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn described(&mut self, traits: QueueTraits) {
        self.traits = traits;
    }

    fn length_limit(&self) -> Option<LengthLimit> {
        self.traits.length_limit.or(self.settings.layout.length_limited.then_some(LengthLimit::Unknown))
    }

    /// No call that was under way will be answered.
    pub fn disconnected(&mut self, cx: &mut Context) {
        self.subscriptions.open_channels().into_iter().for_each(|channel| self.lose_channel(channel, None, cx));
        self.quarantined.next_count = Some(cx.now);
        self.overflow.count_again(cx.now);
    }

    /// Does all that is possible now.
    pub fn poll(&mut self, cx: &mut Context) {
        self.outage.poll(cx);
        self.is_store_down = self.scheduler.permits.as_ref().is_some_and(|permits| permits.is_down(cx));
        self.start_alone(cx);
        if self.is_active() {
            self.count(cx);
        }
        if self.is_finishing() {
            self.finish_read_ahead(cx);
        }
        if self.is_active() {
            self.start_jobs(cx);
            self.resize_prefetch(cx);
            self.count_workers(cx);
        }
        self.fetch_rest_of_returned(cx);
        self.adjust_subscriptions(cx);
        if self.is_active() {
            self.move_flagged(cx);
            self.move_surplus(cx);
            self.look_for_stranded_jobs(cx);
        }
        if self.orders.stage >= Stage::GraceOver && self.has_stopped_intake(cx) {
            self.abandon_calls(cx);
        }
        let is_restricted =
            matches!(self.orders.restriction, Restriction::NoCopies { .. }) && self.orders.stage == Stage::Running;
        if self.orders.stage < Stage::Closing && !is_restricted {
            self.copies.send(self.index, self.settings.limits.keeps_order(), cx);
        }
        self.poll_permits(cx);
        if !self.is_active() && !self.is_finishing() && self.calls.is_empty() && self.has_settled(cx) {
            self.hand_over(cx);
            self.is_closed = self.orders.stage > Stage::Running
                && self.returned.prefetch.is_none()
                && self.subscriptions.close_all(cx)
                && self.scheduler.permits.as_ref().is_none_or(|permits| permits.is_settled(cx));
        }
        self.report_state(cx);
    }

    fn poll_permits(&mut self, cx: &mut Context) {
        if self.scheduler.permits.is_some() {
            let may_start = (self.is_active() || self.is_finishing())
                && self.orders.restriction == Restriction::None
                && self.outage.allows_call(self.calls.len());
            let free = if may_start { self.settings.limits.concurrency.saturating_sub(self.calls.len()) } else { 0 };
            self.scheduler.poll_permits(self.index, free, cx);
        }
    }

    pub fn store_answered(&mut self, reply: Result<Reply>, cx: &mut Context) {
        if let Some(permits) = &mut self.scheduler.permits {
            permits.answered(self.index, reply, cx);
        }
    }

    /// The jobs that are not settled, each with its start if it is running.
    pub fn holdings(&self) -> impl Iterator<Item = (&Held, Option<Timestamp>)> {
        let waiting = self.scheduler.lanes.jobs().chain(self.scheduler.alone()).chain(self.moves.jobs());
        let running = self.calls.starts().map(|(held, start)| (held, Some(start)));
        running.chain(waiting.chain(self.copies.originals()).map(|held| (held, None)))
    }

    fn is_paused(&self) -> bool {
        self.orders.is_paused || self.orders.fleet_pause == FleetPause::Paused
    }

    fn is_finishing(&self) -> bool {
        self.orders.stage > Stage::Running && !self.is_interrupted
    }

    /// The first step of a shutdown: runs what was read ahead, if that is quick, and then interrupts the handlers.
    fn finish_read_ahead(&mut self, cx: &mut Context) {
        let until = self.finishing_until.unwrap_or_else(|| self.finishing_deadline(cx));
        self.finishing_until = Some(until);
        let is_done = self.subscriptions.held_jobs() == 0
            && Source::ALL.into_iter().all(|source| self.subscriptions.is_still(source));
        if is_done || self.orders.stage > Stage::Draining || self.orders.has_failed || cx.reached(until) {
            self.is_interrupted = true;
            cx.act(Action::Interrupt { queue: self.index });
        } else {
            self.start_jobs(cx);
        }
    }

    /// Whether a job that is returned now will not come straight back. That is worth only a moment's wait.
    fn has_stopped_intake(&self, cx: &mut Context) -> bool {
        self.subscriptions.is_still(Source::Work)
            || self.finishing_until.is_none_or(|until| cx.reached(until + Duration::from_millis(200)))
    }

    /// Whether no copy is worth waiting for. In a shutdown, one that has been refused still gets a moment.
    fn has_settled(&mut self, cx: &mut Context) -> bool {
        let has_waited = self.orders.stage == Stage::Running
            || self.copies.is_empty()
            || cx.reached(*self.drained_at.get_or_insert(cx.now) + TIME_AFTER_GRACE / 2);
        (has_waited && !self.copies.any_under_way(cx)) || self.orders.stage == Stage::Closing
    }

    /// Whether the source exists for this queue, and holds its jobs.
    fn may_read(&self, source: Source) -> bool {
        self.settings.layout.has(source) && !self.orders.standing.foreign.contains(&source)
    }

    /// Whether it should be taking jobs, but for an outage or a quarantined job.
    fn is_active(&self) -> bool {
        let Orders { stage, standing, is_paused, fleet_pause, .. } = &self.orders;
        *stage == Stage::Running && standing.may_consume && !is_paused && *fleet_pause == FleetPause::None
    }

    /// Counting is harmless, where fetching a quarantined job beside others is not.
    fn count(&mut self, cx: &mut Context) {
        if self.quarantined.next_count.take_if(|time| cx.reached(*time)).is_some() {
            cx.act(Action::Count { queue: self.index, source: Source::Quarantine });
            if !self.subscriptions.has_worked(Source::Work) {
                self.quarantined.first_count = Some(cx.now);
            }
        }
        if self.settings.layout.has_overflow {
            self.overflow.poll_count(self.index, &self.copies, cx);
        }
    }

    pub fn counted(&mut self, source: Source, depth: Result<Depth>, cx: &mut Context) {
        match source {
            Source::Overflow => self.overflow.counted(depth.ok().map(|depth| depth.ready), cx.now),
            Source::Suspects => depth.into_iter().for_each(|depth| self.counted_consumers(depth.consumers, cx)),
            Source::UpNext => self.fetch_stranded_jobs(depth.ok(), cx),
            _ => self.counted_quarantine(depth.map(|depth| depth.ready), cx),
        }
    }

    fn counted_quarantine(&mut self, ready: Result<u64>, cx: &mut Context) {
        let mut pause = COUNT_QUARANTINE_EVERY * cx.routine_factor;
        match ready {
            Ok(ready) => (self.quarantined.has_jobs, self.quarantined.is_guess) = (ready > 0, false),
            // Some brokers let only those count who may configure. An idle queue loses little by fetching instead.
            Err(cause) if cause.kind() == ErrorKind::Denied => {
                self.quarantined.is_guess |= !self.quarantined.has_jobs;
                self.quarantined.has_jobs |= self.calls.is_empty();
            }
            Err(cause) if cause.kind() == ErrorKind::Missing => {
                pause *= 12;
                self.found_missing(Source::Quarantine, cause, cx);
            }
            Err(_) => {}
        }
        (self.quarantined.next_count, self.quarantined.first_count) = (Some(cx.now + pause), None);
    }
}

impl QuarantineQueue for Queue {
    fn wants_turn(&self) -> bool {
        self.quarantined.has_jobs
            && self.is_active()
            && self.may_read(Source::Quarantine)
            && !self.outage.is_pausing()
            && !self.is_store_down
            && !self.stands_by()
    }

    fn is_guessing(&self) -> bool {
        self.quarantined.is_guess
    }

    fn holds_suspects(&self) -> bool {
        self.subscriptions.held(Source::Suspects).is_some_and(|held| held.jobs > 0)
    }

    fn may_start(&self, cx: &mut Context) -> bool {
        self.scheduler.rate_allows(cx)
    }

    fn is_running_jobs(&self) -> bool {
        !self.calls.is_empty() || self.quarantined.is_fetching || self.scheduler.alone().is_some()
    }

    fn is_holding_jobs(&self) -> bool {
        self.scheduler.lanes.has_ready_jobs() || self.moves.is_holding_jobs()
    }

    fn is_at_risk(&self, cx: &Context) -> bool {
        !self.subscriptions.is_still(Source::Suspects) || self.copies.any_under_way(cx)
    }

    fn fetch(&mut self, cx: &mut Context) -> bool {
        self.quarantined.is_fetching = self.subscriptions.fetch(Source::Quarantine, cx);
        self.quarantined.has_jobs = self.quarantined.is_fetching;
        self.quarantined.is_fetching
    }
}
