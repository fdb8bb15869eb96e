//! Keeps a consumer's channel open, and its subscription as it should be: full, one job or none.

use super::{Consumer, Source, pending::PendingCopies};
use crate::{Error, ErrorKind, amqp::Inbox, error::Result, worker::supervisor::is_fatal_at_start};
use std::sync::Arc;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

/// A channel, with all that dies with it.
pub(super) struct Channel {
    pub inbox: Inbox,
    /// The prefetch that it is subscribed with, or 0. `None` if a consumer ended unasked.
    prefetch: Option<u16>,
    pub pending: PendingCopies,
    /// For handlers: cancelled with the channel, and at shutdown.
    pub interrupt: Arc<CancellationToken>,
    /// For copies: cancelled with the channel.
    pub closed: CancellationToken,
    _cancel_on_drop: [DropGuard; 2],
}

impl Channel {
    pub fn is_subscribed(&self) -> bool {
        self.prefetch.is_some_and(|prefetch| prefetch > 0)
    }
}

impl Consumer {
    pub(super) fn is_current(&self, channel: u64) -> bool {
        self.channel.is_some() && channel == self.channels_opened
    }

    /// Whether a set-up has finished since this consumer last failed.
    fn may_try_again(&self) -> bool {
        self.failed
            .as_ref()
            .is_none_or(|(failed, _)| self.shared.link.current().is_some_and(|session| session.number > *failed))
    }

    pub(super) async fn open_channel(&mut self) {
        if self.channel.is_some() || !self.may_try_again() {
            return;
        }
        let Some(session) = self.shared.link.current() else { return };
        let inbox = match Inbox::open(&session.connection).await {
            Ok(inbox) => inbox,
            Err(cause) => return self.fail(cause),
        };
        let (interrupt, closed) = (self.shared.shutdown.begun.child_token(), CancellationToken::new());
        self.channels_opened += 1;
        self.channel = Some(Channel {
            inbox,
            prefetch: Some(0),
            pending: PendingCopies::default(),
            _cancel_on_drop: [interrupt.clone().drop_guard(), closed.clone().drop_guard()],
            interrupt: Arc::new(interrupt),
            closed,
        });
    }

    pub(super) async fn align_subscription(&mut self, stopping: bool, now: Instant) {
        // A channel with no consumer has no stream to say that it has ended.
        if self.channel.as_ref().is_some_and(|channel| !channel.inbox.is_open() && channel.inbox.consumers() == 0) {
            self.fail(Error::new(ErrorKind::Unreachable, "the channel was closed"));
        }
        if !stopping {
            self.open_channel().await;
        }
        let halted = stopping || self.paused;
        let wanted = if halted || !self.shared.gate.has_opened() { 0 } else { self.scheduler.intake(now) };
        let differs = self.channel.as_ref().is_some_and(|channel| channel.prefetch != Some(wanted));
        if differs && (wanted == 0 || self.may_try_again()) {
            match self.resubscribe(wanted, now).await {
                Ok(()) => self.failed = None,
                Err(cause) => self.fail(cause),
            }
        }
        // After the cancel, so that they do not come straight back.
        if wanted == 0 {
            self.hand_back_waiting(stopping);
        }
    }

    fn hand_back_waiting(&mut self, stopping: bool) {
        // Closing the channel returns jobs in their order, after those before them have finished.
        let left_to_the_close = stopping && self.executor.settings.limits.keeps_order();
        for held in self.scheduler.drain() {
            if !(left_to_the_close && held.source == Source::Fresh) {
                self.hand_back(held, false);
            }
        }
    }

    /// The last step before the channel is closed. It can leave a job to be handed back by copy.
    pub(super) async fn secure_acks(&mut self, now: Instant) {
        if !self.channel.as_mut().is_some_and(|channel| channel.inbox.take_risk_of_lost_acks()) {
            return;
        }
        for source in self.copies.layout.sources() {
            if let Some(channel) = &mut self.channel
                && let Ok(Some(received)) = channel.inbox.get(&source).await
            {
                self.receive(received, now);
            }
        }
        self.hand_back_waiting(true);
    }

    async fn resubscribe(&mut self, prefetch: u16, now: Instant) -> Result<()> {
        while let Some(channel) = self.channel.as_mut().filter(|channel| channel.inbox.consumers() > 0) {
            channel.inbox.unsubscribe().await?.into_iter().for_each(|received| self.receive(received, now));
        }
        let Some(channel) = &mut self.channel else { return Ok(()) };
        for source in self.copies.layout.sources().iter().filter(|_| prefetch > 0) {
            channel.inbox.subscribe(source, prefetch).await.map_err(|cause| match cause.kind() {
                ErrorKind::Missing => {
                    cause.fix("Check its name. A worker that declares nothing needs the definitions imported first")
                }
                ErrorKind::Denied => cause.fix("Grant what `warrener topology permissions` prints"),
                _ => cause,
            })?;
            self.has_subscribed = true;
        }
        channel.prefetch = Some(prefetch);
        Ok(())
    }

    /// Asks for a new set-up. The channel is kept if it still works, so that running jobs can be acked.
    pub(super) fn fail(&mut self, cause: Error) {
        if !self.has_subscribed && is_fatal_at_start(&cause) {
            self.shared.shutdown.fail(cause.clone());
        }
        match &mut self.channel {
            Some(channel) if channel.inbox.is_open() && cause.kind() != ErrorKind::Unreachable => {
                channel.prefetch = None
            }
            Some(_) => self.lose_channel(),
            None => {}
        }
        self.failed = Some((self.shared.link.sessions(), cause));
        self.shared.link.ask_for_repair();
    }

    fn lose_channel(&mut self) {
        let Some(Channel { inbox, pending, .. }) = self.channel.take() else { return };
        // A channel that was given up on may be alive still, and holds its jobs until it is closed.
        tokio::spawn(inbox.close());
        let waiting = self.scheduler.drain();
        for held in waiting.iter().chain(self.calls.jobs_on(self.channels_opened)).chain(pending.originals()) {
            self.crash_guard.vouch_for(&held.delivery, held.deaths);
        }
    }

    pub(super) async fn close_channel(&mut self) {
        if let Some(Channel { inbox, .. }) = self.channel.take() {
            _ = inbox.close().await;
        }
    }
}
