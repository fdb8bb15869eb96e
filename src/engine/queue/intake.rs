//! How many jobs the queue holds from each source, and what becomes of those that it cannot start.

use super::Queue;
use crate::{
    engine::{context::Context, crash_guard::Restriction, held::Held, interface::ChannelId, schedule::BUSY_AFTER},
    error::{Error, ErrorKind},
    format::topology::Source,
    job::Received,
};
use std::time::Duration;

/// How long a new worker waits to learn whether a job is in quarantine.
const FIRST_COUNT_PATIENCE: Duration = Duration::from_secs(1);

/// Those that have a consumer. Quarantined jobs are fetched one by one.
pub(super) const CONSUMED: [Source; 5] =
    [Source::Work, Source::Due, Source::UpNext, Source::Overflow, Source::Suspects];

impl Queue {
    pub(super) fn capacity(&self) -> u16 {
        self.settings.limits.capacity().try_into().unwrap_or(u16::MAX)
    }

    pub(super) fn adjust_subscriptions(&mut self, cx: &mut Context) {
        let takes_jobs = self.is_active() && !self.awaits_first_turn(cx);
        for source in CONSUMED {
            let is_barred = source == Source::Suspects
                && !matches!(self.orders.restriction, Restriction::None | Restriction::NoStarts);
            let prefetch = match source {
                // If it is an auto-delete queue now, to subscribe and then refuse it would delete it.
                Source::Work if !self.orders.standing.is_checked && self.subscriptions.held(source).is_none() => {
                    continue;
                }
                // Its consumer is never replaced, and ends only with its channel.
                Source::Work if self.may_be_single_active() && takes_jobs => self.usual_prefetch(source),
                Source::Work if self.may_be_single_active() => continue,
                Source::Work if let Some(prefetch) = self.returned.prefetch => prefetch,
                _ if !takes_jobs || is_barred || !self.may_read(source) || self.is_overfull(source) => 0,
                _ if source != Source::Work && self.stands_by() => 0,
                // By this consumer the other workers know that one is active.
                Source::UpNext if self.is_single_active() => self.usual_prefetch(source),
                _ if self.is_store_down => 0,
                _ => self.usual_prefetch(source).min(self.outage.prefetch_limit()),
            };
            self.subscriptions.want(source, prefetch, cx);
            let keeps_jobs = self.is_finishing() || (takes_jobs && self.is_overfull(source));
            let holds_jobs = self.subscriptions.held(source).is_some_and(|held| held.jobs > 0);
            if prefetch == 0 && holds_jobs && !keeps_jobs && self.subscriptions.is_still(source) {
                let waiting = self.take_waiting(|held| held.source() == source);
                self.give_back_all(waiting, cx);
            }
        }
    }

    /// A new worker runs a quarantined job before it takes any other, which a crash would count against.
    fn awaits_first_turn(&self, cx: &mut Context) -> bool {
        !self.subscriptions.has_worked(Source::Work)
            && self.subscriptions.opened_at(Source::Work).is_none()
            && (self.quarantined.first_count.is_some_and(|asked| !cx.reached(asked + FIRST_COUNT_PATIENCE))
                || self.orders.restriction != Restriction::None)
    }

    fn take_waiting(&mut self, should_go: impl Fn(&Held) -> bool) -> Vec<Held> {
        let mut taken = self.scheduler.take(&should_go);
        taken.extend(self.moves.take(&should_go));
        taken
    }

    /// Moves flagged jobs to the suspects as fast as they are run there.
    pub(super) fn move_flagged(&mut self, cx: &mut Context) {
        let (prefetch, held) =
            (self.subscriptions.prefetch(Source::Suspects), self.subscriptions.held(Source::Suspects));
        let has_room = held.filter(|_| prefetch > 0).map(|held| held.in_prefetch < prefetch.into());
        let keeps_key_order = self.settings.limits.per_key == Some(1);
        // Behind a job of its key that the last worker left there, a job would be surplus, and lose its place.
        if (keeps_key_order && self.moves.awaits_leftovers(has_room, cx)) || has_room.is_none() {
            return;
        }
        let most = usize::from(self.capacity().min(self.outage.prefetch_limit())) * 2;
        let patience = self.patience_with_suspects();
        while let lanes = &self.scheduler.lanes
            && let is_free = keeps_key_order.then_some(|key| lanes.is_idle(key))
            && let Some(held) = self.moves.next_flagged(most, patience, is_free, cx)
        {
            self.move_to(Source::Suspects, held, cx);
        }
    }

    /// How long to wait for moved jobs to come back as suspects. `None` while no handler is idle for want of them.
    pub(super) fn patience_with_suspects(&self) -> Option<Duration> {
        let is_starved = self.scheduler.is_starved(self.calls.len()) && self.outage.allows_call(self.calls.len());
        // With no other worker to take them they will come, and their order rests on the wait.
        let is_alone = self.is_single_active() || self.read_aheads.is_only_worker();
        is_starved.then(|| Duration::from_millis(if is_alone { 3000 } else { 250 }))
    }

    /// Moves jobs that wait for a busy key out of the way, once they keep other keys' jobs from arriving.
    pub(super) fn move_surplus(&mut self, cx: &mut Context) {
        if self.settings.limits.per_key.is_none() || !self.scheduler.is_starved(self.calls.len()) {
            return;
        }
        if self.scheduler.permits.as_ref().is_some_and(|permits| !permits.is_prompt(cx)) {
            return;
        }
        let has_overflow = self.subscriptions.is_subscribed(Source::Overflow);
        for source in [Source::Work, Source::Due, Source::UpNext, Source::Suspects] {
            let (to, most) = match source {
                _ if has_overflow => (Source::Overflow, self.overflow.room(self.length_limit())),
                // A suspect has lost its place already, and the work queue's prefetch has room for it to wait in.
                Source::Suspects if !self.is_single_active() => (Source::Work, usize::MAX),
                _ => continue,
            };
            let room = usize::from(self.usual_prefetch(source).saturating_sub(self.capacity())) / 2;
            if self.scheduler.lanes.blocked(source) > room && most > 0 {
                for held in self.scheduler.lanes.take_surplus(source, room / 2, most, cx.now) {
                    self.move_to(to, held, cx);
                }
                cx.wake_at(cx.now + BUSY_AFTER);
            }
        }
        if has_overflow
            && self.scheduler.lanes.blocked(Source::Overflow) > usize::from(self.usual_prefetch(Source::Overflow)) / 2
            && let Some(keys) = self.overflow.start_rotation(&self.scheduler.lanes, cx)
        {
            let makes_way =
                |held: &Held| held.source() == Source::Overflow && held.key.is_some_and(|key| keys.contains(&key));
            for held in self.scheduler.lanes.take(makes_way) {
                self.move_to(Source::Overflow, held, cx);
            }
        }
    }

    pub fn fetched(&mut self, channel: ChannelId, received: Option<Received>, cx: &mut Context) {
        if !self.subscriptions.is_open(channel) {
            return;
        }
        self.subscriptions.answered(channel);
        let has_job = received.is_some();
        if let Some(received) = received {
            self.receive(channel, received, cx);
        }
        if channel.source == Source::Quarantine {
            (self.quarantined.is_fetching, self.quarantined.has_jobs) = (false, has_job);
            self.quarantined.is_guess = false;
        }
    }

    /// The broker has taken back every job of the channel. With no cause, the connection was lost.
    pub fn lose_channel(&mut self, channel: ChannelId, cause: Option<Error>, cx: &mut Context) {
        if !self.subscriptions.lose(channel, cause.clone(), cx) {
            return;
        }
        self.forget_jobs_of(channel, cx);
        match cause {
            Some(cause) if cause.kind() == ErrorKind::Missing => self.found_missing(channel.source, cause, cx),
            Some(cause) if cause.kind() == ErrorKind::Denied => self.report_lack(channel.source, cause, cx),
            _ => {}
        }
    }

    pub(super) fn forget_jobs_of(&mut self, channel: ChannelId, cx: &mut Context) {
        let is_lost = |held: &Held| held.receipt.channel == channel;
        let (waiting, copying) = (self.take_waiting(is_lost), self.copies.forget(channel, cx));
        for held in waiting.iter().chain(&copying).chain(self.calls.jobs().filter(|held| is_lost(held))) {
            self.disconnects.remember(channel.source, &held.delivery);
            self.moves.settled(held.receipt, cx.now);
        }
        if channel.source == Source::Quarantine {
            (self.quarantined.is_fetching, self.quarantined.has_jobs) = (false, false);
        }
    }

    pub(super) fn found_missing(&mut self, source: Source, cause: Error, cx: &mut Context) {
        // An optional queue that has never been there is no sign that anything else is gone.
        if source.is_optional() && !self.subscriptions.has_worked(source) {
            self.report_lack(source, cause, cx);
        } else {
            self.needs_repair = true;
        }
    }
}
