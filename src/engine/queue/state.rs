//! Says what the queue is doing, whenever that changes.

use super::{Queue, Stage, intake::CONSUMED};
use crate::{
    engine::{
        context::Context,
        crash_guard::Restriction,
        interface::{QueueState, Report},
        pauses::FleetPause,
    },
    error::Error,
    format::topology::Source,
};
use std::time::Duration;

/// A routine turn of the quarantine is shorter than this, and is not worth a word.
const LONG_TURN: Duration = Duration::from_secs(4);

/// How long busy keys may keep every handler from finishing before the queue says so.
const LONG_CLOG: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Reported {
    state: QueueState,
    is_ready: bool,
    lacking: Vec<Source>,
}

impl Reported {
    pub fn new(state: QueueState) -> Self {
        Self { state, is_ready: false, lacking: Vec::new() }
    }
}

impl Queue {
    pub(super) fn report_state(&mut self, cx: &mut Context) {
        let (state, is_ready) = (self.state(cx), self.is_ready());
        if state != self.reported.state || is_ready != self.reported.is_ready {
            (self.reported.state, self.reported.is_ready) = (state.clone(), is_ready);
            cx.report(Report::State { queue: self.index, state, is_ready });
        }
    }

    pub fn report_lack(&mut self, source: Source, cause: Error, cx: &mut Context) {
        if source.is_optional() && !self.reported.lacking.contains(&source) {
            self.reported.lacking.push(source);
            cx.report(Report::Lacks { queue: self.index, source, cause });
        }
    }

    /// The sources without which some of the queue's jobs would never run.
    fn essential_sources(&self) -> impl Iterator<Item = Source> {
        CONSUMED.into_iter().filter(|&source| !source.is_optional() && self.settings.layout.has(source))
    }

    /// Why the broker has refused the queue from the start, if it has.
    pub fn refusal(&self) -> Option<&Error> {
        let of_set_up = self.orders.standing.failure.as_ref().filter(|_| self.orders.standing.is_refused);
        of_set_up.or_else(|| self.essential_sources().find_map(|source| self.subscriptions.refusal(source)))
    }

    /// Whether this worker can serve the queue as well as any other could. A pause or an outage is no fault of its own.
    fn is_ready(&self) -> bool {
        let is_idle_on_purpose = self.is_paused() || self.is_store_down || self.orders.restriction != Restriction::None;
        let works = |source| {
            self.subscriptions.failure(source).is_none()
                && (self.subscriptions.has_worked(source)
                    || is_idle_on_purpose
                    || (source != Source::Work && self.stands_by()))
        };
        let standing = &self.orders.standing;
        self.orders.stage == Stage::Running
            && standing.may_consume
            && standing.is_complete
            && self.essential_sources().all(works)
    }

    fn state(&self, cx: &mut Context) -> QueueState {
        let standing = &self.orders.standing;
        if self.orders.stage > Stage::Running {
            return QueueState::Stopping;
        }
        if self.orders.is_paused {
            return QueueState::Paused;
        }
        if !standing.is_connected {
            return QueueState::Connecting;
        }
        if self.orders.fleet_pause == FleetPause::Paused {
            return QueueState::PausedByOperator;
        }
        let lost_channel = || self.essential_sources().find_map(|source| self.subscriptions.failure(source));
        let hindrance = if let Some(cause) = &standing.failure {
            format!("{}: {cause}", if standing.may_consume { "running, but not fully set up" } else { "not set up" })
        } else if self.orders.fleet_pause == FleetPause::Unreadable {
            format!(
                "waiting to learn whether it is paused, since {} cannot be read; that queue has no leader, or other readers have it",
                cx.names.pauses()
            )
        } else if let Some(cause) = lost_channel() {
            format!("not consuming: {cause}")
        } else if self.is_store_down || self.outage.is_apparent(cx) {
            return QueueState::Outage;
        } else if matches!(self.orders.restriction, Restriction::NoCopies { since } if cx.reached(since + LONG_TURN)) {
            "waiting while a job that may have killed a worker is run alone".to_owned()
        } else if !self.is_subscribed() {
            // After a pause or an outage, subscribing again takes a moment that is not worth a word.
            return if self.reported.state == QueueState::Outage { QueueState::Outage } else { QueueState::Connecting };
        } else if self.is_clogged(cx) {
            "jobs that wait for their keys fill the prefetch; raise prefetch, or lower timeout".to_owned()
        } else if let Some(cause) = self.copies.hindrance(cx) {
            format!("holding failed jobs until their copies are safe: {cause}")
        } else {
            return QueueState::Consuming;
        };
        QueueState::Hindered(hindrance)
    }

    fn is_subscribed(&self) -> bool {
        // The suspects' consumer comes and goes with the quarantine's turns, and any other with standing by.
        let is_steady =
            |&source: &Source| source == Source::Work || (source != Source::Suspects && !self.is_single_active());
        self.essential_sources().filter(is_steady).all(|source| self.subscriptions.is_subscribed(source))
    }

    /// Whether jobs that wait for their keys have long filled the prefetch, while handlers stand idle.
    fn is_clogged(&self, cx: &mut Context) -> bool {
        let blocked = self.scheduler.lanes.blocked(Source::Work);
        blocked > 0
            && self.scheduler.is_starved(self.calls.len())
            && cx.reached(self.last_finish + LONG_CLOG)
            && blocked + self.calls.jobs().count() >= self.usual_prefetch(Source::Work).into()
    }
}
