//! The pauses that an operator has put on queues, for all workers.
//!
//! They are kept in the broker, so a worker takes no job on a new connection until it has read them.

use super::context::Context;
use crate::format::control::Pause;
use std::time::{Duration, Instant};

/// A worker that has never read them then says why it waits. One that has goes by those that it knows.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LATER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum FleetPause {
    None,
    Paused,
    Unknown,
    /// Unknown for longer than a read takes.
    Unreadable,
}

#[derive(Debug, Default)]
pub(super) struct FleetPauses {
    /// `None` until they have been read once.
    pauses: Option<Vec<Pause>>,
    /// Until when to wait for them on this connection.
    awaited_until: Option<Instant>,
    /// When the queues should next be told how they stand.
    changes_at: Option<Instant>,
}

impl FleetPauses {
    pub fn connected(&mut self, now: Instant) {
        self.awaited_until = Some(now + if self.pauses.is_none() { FIRST_PATIENCE } else { LATER_PATIENCE });
        self.changes_at = Some(now);
    }

    pub fn read(&mut self, pauses: Vec<Pause>, now: Instant) {
        *self = Self { pauses: Some(pauses), awaited_until: None, changes_at: Some(now) };
    }

    /// Says whether any queue may stand differently now.
    pub fn poll(&mut self, cx: &mut Context) -> bool {
        if !self.changes_at.is_some_and(|time| cx.reached(time)) {
            return false;
        }
        self.awaited_until.take_if(|until| *until <= cx.now);
        self.pauses.iter_mut().for_each(|pauses| pauses.retain(|pause| pause.holds_at(cx.wall)));
        // The wall clock can be set while a long pause lasts.
        let ends = self.pauses.iter().flatten().filter_map(|pause| pause.until);
        let ends = ends.map(|until| cx.now + cx.until(until).min(Duration::from_mins(1)));
        self.changes_at = ends.chain(self.awaited_until).min();
        self.changes_at.inspect(|&time| cx.wake_at(time));
        true
    }

    pub fn of(&self, queue: &str) -> FleetPause {
        match self.pauses.iter().flatten().any(|pause| pause.queue == queue) {
            true => FleetPause::Paused,
            false if self.awaited_until.is_some() => FleetPause::Unknown,
            false if self.pauses.is_none() => FleetPause::Unreadable,
            false => FleetPause::None,
        }
    }
}
