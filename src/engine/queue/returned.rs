//! Keeps a queue's order through restarts and pauses that follow each other closely.
//!
//! A quorum queue puts what it takes back behind what it took back before. So a worker that holds only some of the
//! jobs which were returned last time must fetch the rest before it returns its own.

use super::{Queue, Stage};
use crate::{engine::context::Context, format::topology::Source};
use std::time::{Duration, Instant};

/// With no delivery for this long, the queue is empty.
const LULL: Duration = Duration::from_millis(250);
const LONGEST_READ: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Returned {
    /// When the work queue's latest delivery came, if that one had been returned.
    pub latest_at: Option<Instant>,
    /// While the rest is fetched, the prefetch for that.
    pub prefetch: Option<u16>,
    began_at: Option<Instant>,
    subscribed_at: Option<Instant>,
}

impl Queue {
    pub(super) fn fetch_rest_of_returned(&mut self, cx: &mut Context) {
        if self.is_active() {
            self.returned = Returned { latest_at: self.returned.latest_at, ..Returned::default() };
            return;
        }
        let is_stopping = match self.orders.stage {
            Stage::Running => self.is_paused(),
            stage => stage == Stage::Draining,
        };
        // Once begun it goes on, even if the jobs that were held have ended: more are on their way.
        let has_reason = |jobs| self.returned.prefetch.is_some() || (jobs > 0 && self.returned.began_at.is_none());
        let is_needed = is_stopping
            && self.settings.limits.keeps_order()
            && self.traits.allows_many_returns
            && self.sizes_prefetch()
            && !self.is_overfull(Source::Work)
            && self.subscriptions.held(Source::Work).is_some_and(|held| has_reason(held.jobs));
        let Some(latest_at) = self.returned.latest_at.filter(|_| is_needed) else {
            self.returned.prefetch = None;
            return;
        };
        let prefetch = self.returned.prefetch.unwrap_or_else(|| self.largest_prefetch(cx));
        let mut end = *self.returned.began_at.get_or_insert(cx.now) + LONGEST_READ;
        if self.subscriptions.has_settled_on(Source::Work, prefetch) {
            end = end.min(latest_at.max(*self.returned.subscribed_at.get_or_insert(cx.now)) + LULL);
        }
        self.returned.prefetch = (!cx.reached(end)).then_some(prefetch);
    }
}
