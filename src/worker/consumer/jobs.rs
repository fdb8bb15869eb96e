//! A job's path through a worker: received, started, finished, copied, acked.

use super::{Consumer, Held, Source, calls::Call};
use crate::{
    Error, ErrorKind, Failure, FailureKind, Few, Reason, Verdict,
    amqp::Received,
    decide::Outcome,
    evidence::Evidence,
    executor::Report,
    message::Delivery,
    outgoing::Outgoing,
    schedule::{Next, Ticket},
    worker::{
        copier::{Copied, Copier},
        crash_guard::{DEATHS_TO_CONVICT, Returns, Triage},
        solitude::Trial,
    },
};
use std::time::Duration;
use tokio::time::Instant;

/// So many in a row point at the process, such as a poisoned lock, and not at the jobs.
const PANICS_TO_GIVE_UP: u32 = 10;

impl Consumer {
    pub(super) fn receive(&mut self, received: Received, now: Instant) {
        let Some((held, returns)) = self.hold(received) else { return };
        let delivery = &held.delivery;
        // A delay longer than the ladder goes round again.
        if !delivery.evidence.remaining.is_zero() {
            return self.copy(&held, self.copies.back(delivery, delivery.evidence.remaining, 0));
        }
        let triage = Triage::of(returns, held.deaths, delivery.evidence.deaths);
        let copy = match triage {
            Triage::Run => {
                if matches!(returns, Returns::Never)
                    && let Some(lateness) = delivery.evidence.lateness()
                {
                    self.metrics.lateness.record(lateness);
                }
                let lane = self.executor.lane(delivery);
                return self.scheduler.push(held, lane, now);
            }
            Triage::Recount(deaths) => self.copies.back(delivery, Duration::ZERO, deaths),
            Triage::Suspect(deaths) => self.copies.suspect(delivery, deaths),
        };
        if let Some(channel) = &mut self.channel {
            channel.pending.add_recount(&held, copy, matches!(triage, Triage::Suspect(_)), now);
        }
    }

    /// `None` if the delivery's channel is gone.
    fn hold(&mut self, received: Received) -> Option<(Held, Returns)> {
        let returns = Returns::of(&received);
        let read = Evidence::fresh(self.queue.clone(), received.exchange, received.routing_key).read(received.job);
        let delivery = Delivery::new(read, self.channel.as_ref()?.interrupt.clone());
        let source =
            if received.redelivered || delivery.evidence.deaths > 0 { Source::Returned } else { Source::Fresh };
        let deaths = self.crash_guard.deaths(&delivery, returns);
        Some((Held { delivery, tag: received.tag, source, deaths }, returns))
    }

    /// Starts what may start, and says when more may.
    pub(super) fn start_jobs(&mut self, now: Instant) -> Option<Instant> {
        // A suspect would come back as one, and stop the worker for another turn each time.
        let (shed, look_again) = self.scheduler.shed(|held| held.source != Source::Suspects, now);
        for (held, delay) in shed {
            self.copy(&held, self.copies.back(&held.delivery, delay, held.deaths));
        }
        let recounting_until = self.channel.as_ref().and_then(|channel| channel.pending.recounting_until(now));
        if recounting_until.is_some() || !self.shared.gate.is_open() {
            return recounting_until;
        }
        loop {
            match self.scheduler.next(now) {
                Next::Start(jobs, ticket) => self.start(jobs, ticket, now),
                Next::Wait(until) => return until.into_iter().chain(look_again).min(),
            }
        }
    }

    fn start(&mut self, jobs: Few<Held>, ticket: Ticket, now: Instant) {
        self.calls.start(Call { jobs, ticket, channel: self.channels_opened, started: now });
    }

    pub(super) fn finish(&mut self, runner: usize, reports: &[Report], now: Instant) {
        let Some(call) = self.calls.finish(runner) else { return };
        self.scheduler.finish(call.ticket, reports.iter().map(|report| report.signal), now);
        // With its channel gone, the broker has the job again, and this run spends no attempt.
        if !self.is_current(call.channel) {
            return;
        }
        if reports.is_empty() {
            return call.jobs.into_iter().for_each(|held| self.hand_back(held, false));
        }
        self.metrics.count(reports);
        for (held, report) in call.jobs.iter().zip(reports) {
            self.carry_out(held, report, now);
        }
    }

    fn carry_out(&mut self, held: &Held, report: &Report, now: Instant) {
        // Only a handler that has come back clears a job. One that killed its worker meets that worker's
        // lease on its key, and would otherwise start each time with a clean record.
        let deaths = if report.was_withheld { held.all_deaths() } else { 0 };
        match self.copies.for_report(&held.delivery, report, deaths) {
            Some(copy) => self.copy(held, copy),
            None => self.ack(held.tag),
        }
        self.failure_log.note(&held.delivery, report, now);
        self.shared.observers.tell(&held.delivery, report);

        self.panics_in_a_row =
            if report.verdict == Verdict::Park(Reason::Panicked) { self.panics_in_a_row + 1 } else { 0 };
        if self.panics_in_a_row == PANICS_TO_GIVE_UP {
            let cause = format!(
                "the handler of {} panicked {PANICS_TO_GIVE_UP} times in a row, so the process cannot be trusted",
                self.queue
            );
            self.shared.shutdown.fail(Error::new(ErrorKind::Panicked, cause));
        }
    }

    fn ack(&mut self, tag: u64) {
        if let Some(channel) = &mut self.channel {
            channel.inbox.settle(tag);
        }
    }

    fn requeue(&mut self, tag: u64) {
        if let Some(channel) = &mut self.channel {
            channel.inbox.requeue(tag);
        }
    }

    /// The original is acked when the broker has confirmed the copy, in `settle_copied`.
    fn copy(&mut self, original: &Held, copy: Outgoing) {
        if let Some(channel) = &mut self.channel {
            channel.pending.add(original, copy);
        }
    }

    pub(super) fn send_copies(&mut self) {
        let Some(channel) = &mut self.channel else { return };
        let copies = channel.pending.take_unsent();
        if !copies.is_empty() {
            let copier =
                Copier { shared: self.shared.clone(), consumer: self.mailbox.clone(), channel: self.channels_opened };
            tokio::spawn(channel.closed.clone().run_until_cancelled_owned(copier.see_through(copies)));
        }
    }

    pub(super) fn settle_copied(&mut self, copied: &Copied, now: Instant) {
        let Some(channel) = self.channel.as_mut().filter(|_| copied.channel == self.channels_opened) else { return };
        copied.confirmed.iter().for_each(|&tag| channel.inbox.settle(tag));
        channel.pending.note(copied, now);
        if channel.pending.take_new_suspects() {
            self.shared.gate.announce_suspect();
        }
    }

    /// Gives a job back to its queue, with no attempt spent.
    ///
    /// The broker counts a requeue as it counts a crash. That is harmless once, and keeps the job's
    /// place in its queue. In any other case a copy goes, which the broker counts afresh.
    pub(super) fn hand_back(&mut self, held: Held, has_run: bool) {
        match held.source {
            Source::Fresh if !has_run => self.requeue(held.tag),
            Source::Fresh | Source::Returned => {
                self.copy(&held, self.copies.back(&held.delivery, Duration::ZERO, held.delivery.evidence.deaths));
            }
            Source::Suspects => self.copy(&held, self.copies.suspect(&held.delivery, held.deaths)),
        }
    }

    /// The grace is over: drops the handlers that still run, and hands their jobs back.
    pub(super) fn abandon_calls(&mut self) {
        if !self.calls.is_empty() {
            tracing::warn!(
                queue = &*self.queue,
                jobs = self.calls.jobs_in_flight(),
                "the grace is over: handing back jobs that are still running"
            );
        }
        for call in self.calls.abort_all() {
            if self.is_current(call.channel) {
                call.jobs.into_iter().for_each(|held| self.hand_back(held, true));
            }
        }
    }

    /// Fetches one suspect, and parks it, runs it or puts it back. The gate is closed meanwhile.
    pub(super) async fn try_suspect(&mut self, now: Instant) -> Trial {
        if self.paused || self.shared.shutdown.begun.is_cancelled() {
            return Trial::NotNow;
        }
        match self.scheduler.may_start(now) {
            Ok(()) => {}
            Err(None) if self.scheduler.in_outage() => return Trial::NotNow,
            Err(time) => return time.map_or(Trial::NeedsQuiet, Trial::NotBefore),
        }
        self.open_channel().await;
        let Some(channel) = &mut self.channel else { return Trial::NotNow };
        let fetched = match channel.inbox.get(&self.copies.layout.suspects()).await {
            Ok(fetched) => fetched,
            Err(cause) => {
                self.fail(cause);
                return Trial::NotNow;
            }
        };
        let Some((held, returns)) = fetched.and_then(|received| self.hold(received)) else { return Trial::NoneLeft };
        let (deaths, held) = (held.deaths, Held { source: Source::Suspects, ..held });
        let lane = self.executor.lane(&held.delivery);

        if deaths >= DEATHS_TO_CONVICT {
            let failure =
                Failure::new(FailureKind::Crashed, "the process died again and again while it ran this job alone");
            let report =
                self.executor.report(&held.delivery, Outcome::Failed(failure), Duration::ZERO, jiff::Timestamp::now);
            self.metrics.count(std::slice::from_ref(&report));
            self.carry_out(&held, &report, now);
            Trial::Routine
        } else if deaths < held.delivery.evidence.deaths.saturating_add(returns.count()) {
            // Only this worker knows of its alibi. A copy makes the broker forget the returns that it excuses.
            self.hand_back(held, false);
            Trial::Routine
        } else if deaths > 0 && !self.shared.gate.is_quiet() {
            self.hand_back(held, false);
            Trial::NeedsQuiet
        } else if deaths == 0 && !self.scheduler.has_room_for(lane) {
            self.scheduler.push(held, lane, now);
            Trial::Routine
        } else {
            let ticket = self.scheduler.jump_queue(lane, now);
            self.start([held].into(), ticket, now);
            if deaths > 0 { Trial::Alone } else { Trial::Routine }
        }
    }
}
