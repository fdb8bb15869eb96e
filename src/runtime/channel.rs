//! The task of one channel. It carries out the engine's calls in order, and passes deliveries on.

use super::input::{Input, Mailbox};
use crate::{
    amqp::{Connection, Inbox},
    engine::{ChannelId, Event},
    error::{ErrorKind, Result},
};
use std::{
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
    time::Duration,
};
use tokio::{sync::mpsc, time::Instant};

/// The most deliveries, and the most commands, that one turn takes.
const PER_TURN: usize = 512;

/// A channel with no consumer has no stream to say that it has ended, so it is checked this often.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// With no delivery for this long, a consumer that is not full is taken to have none on its way.
const QUIET: Duration = Duration::from_millis(50);

/// The same among jobs that were returned before, behind which one that is taken back would lose its place.
const QUIET_AMONG_RETURNED: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) enum Command {
    Subscribe(u16),
    Fetch,
    FlushAcks,
    Ack(u64),
    Requeue(u64),
    Close,
}

/// How far the replacing of the consumer has come.
#[derive(Debug, Clone, Copy)]
enum Change {
    None,
    /// A quorum queue takes back, as a return and out of its order, what is on its way to a consumer at its cancel.
    /// So acks wait until the consumer is full, or has had nothing for a moment.
    Quieting {
        prefetch: u16,
    },
    /// `prefetch` is that of a consumer which is still to be added, or 0.
    Cancelling {
        prefetch: u16,
    },
}

#[derive(Debug)]
pub(super) struct Channel {
    pub id: ChannelId,
    /// The broker's name of the queue that it reads.
    pub queue: String,
    /// Two consumers at once would mix the order of the deliveries.
    pub keeps_order: bool,
    pub commands: mpsc::UnboundedReceiver<Command>,
    pub mailbox: Mailbox,
}

impl Channel {
    pub async fn run(mut self, connection: Connection) {
        let mut inbox = match Inbox::open(&connection).await {
            Ok(inbox) => inbox,
            Err(cause) => return self.mailbox.tell(Event::ChannelLost(self.id, cause)),
        };
        if let Err(cause) = self.serve(&mut inbox).await {
            self.mailbox.tell(Event::ChannelLost(self.id, cause));
        }
        _ = inbox.close().await;
        self.mailbox.tell(Event::Closed(self.id));
    }

    /// Each turn takes whatever has come in, and answers it with as few frames as it can.
    async fn serve(&mut self, inbox: &mut Inbox) -> Result<()> {
        let (mut commands, mut timer) = (Vec::new(), pin!(tokio::time::sleep(CHECK_EVERY)));
        let (mut change, mut requeues, mut quiet_at) = (Change::None, Vec::new(), Instant::now());
        let mut quiet = QUIET;
        loop {
            let mut deliveries = Vec::new();
            let mut poll = |cx: &mut Context<'_>, inbox: &mut Inbox, deliveries: &mut Vec<_>| {
                _ = self.commands.poll_recv_many(cx, &mut commands, PER_TURN);
                while deliveries.len() < PER_TURN
                    && let Poll::Ready(delivery) = inbox.poll_next(cx)
                {
                    deliveries.push(delivery?);
                }
                let has_cancelled = matches!(change, Change::Cancelling { .. }) && !inbox.is_cancelling();
                if commands.is_empty() && deliveries.is_empty() && !has_cancelled {
                    timer.as_mut().poll(cx).map(Ok)
                } else {
                    Poll::Ready(Ok(()))
                }
            };
            poll_fn(|cx| poll(cx, inbox, &mut deliveries)).await?;
            // lapin's thread wakes this one at its first delivery. Under load, letting it parse the rest
            // first saves a switch of threads for each few jobs.
            if inbox.expects_more_than(deliveries.len()) {
                std::thread::yield_now();
                poll_fn(|cx| poll(cx, inbox, &mut deliveries)).await?;
            }
            let now = Instant::now();
            if let Some(last) = deliveries.last() {
                quiet = if self.keeps_order && last.was_returned() { QUIET_AMONG_RETURNED } else { QUIET };
                self.mailbox.send(Input::Deliveries(self.id, deliveries));
                quiet_at = now + quiet;
            }
            for command in commands.drain(..) {
                if matches!(command, Command::FlushAcks | Command::Close) {
                    requeues.drain(..).for_each(|tag| inbox.requeue(tag));
                }
                match command {
                    Command::Ack(tag) => {
                        inbox.settle(tag);
                        quiet_at = if matches!(change, Change::None) { now + quiet } else { quiet_at };
                    }
                    Command::Requeue(tag) => requeues.push(tag),
                    Command::Subscribe(prefetch) => change = Change::Quieting { prefetch },
                    Command::Fetch => self.mailbox.tell(Event::Fetched(self.id, inbox.get(&self.queue).await?)),
                    Command::FlushAcks => self.flush_acks(inbox).await?,
                    Command::Close => return Ok(()),
                }
            }
            let was_changing = !matches!(change, Change::None);
            change = self.advance(change, inbox, &mut requeues, now >= quiet_at).await?;
            // A new consumer's first deliveries come after the broker's answer.
            if was_changing && matches!(change, Change::None) {
                quiet_at = Instant::now() + quiet;
            }
            if inbox.consumers() == 0 {
                inbox.check_open()?;
            }
            match if let Change::Quieting { .. } = change { Some(quiet_at) } else { inbox.flush_if_due(now) } {
                Some(again) if again != timer.deadline() => timer.as_mut().reset(again),
                None if timer.is_elapsed() => timer.as_mut().reset(now + CHECK_EVERY),
                _ => {}
            }
        }
    }

    /// Takes the change of consumer as far as it can go now. Requeues wait for it, or they would come straight back.
    async fn advance(
        &self,
        mut change: Change,
        inbox: &mut Inbox,
        requeues: &mut Vec<u64>,
        is_quiet: bool,
    ) -> Result<Change> {
        if let Change::Quieting { prefetch } = change {
            if inbox.consumers() > 0 && !inbox.is_full() && !is_quiet {
                return Ok(change);
            }
            // With the new consumer first, the queue is never without one.
            let overlaps = prefetch > 0 && !self.keeps_order && inbox.consumers() > 0;
            if overlaps {
                self.subscribe(inbox, prefetch).await?;
            }
            inbox.cancel(overlaps.into());
            change = Change::Cancelling { prefetch: if overlaps { 0 } else { prefetch } };
        }
        if inbox.is_cancelling() {
            return Ok(change);
        }
        requeues.drain(..).for_each(|tag| inbox.requeue(tag));
        if let Change::Cancelling { prefetch } = change {
            self.subscribe(inbox, prefetch).await?;
            self.mailbox.tell(Event::Subscribed(self.id));
        }
        Ok(Change::None)
    }

    async fn flush_acks(&self, inbox: &mut Inbox) -> Result<()> {
        let had_consumer = inbox.consumers() > 0;
        inbox.secure_acks(&self.queue).await?;
        if !had_consumer {
            self.mailbox.send(Input::Deliveries(self.id, inbox.unsubscribe().await?));
        }
        self.mailbox.tell(Event::Fetched(self.id, None));
        Ok(())
    }

    async fn subscribe(&self, inbox: &mut Inbox, prefetch: u16) -> Result<()> {
        if prefetch > 0 {
            let pass_on = |delivery| self.mailbox.send(Input::Deliveries(self.id, vec![delivery]));
            inbox.subscribe_beside(&self.queue, prefetch, Some(&pass_on)).await.map_err(|cause| {
                match cause.kind() {
                    ErrorKind::Missing => {
                        cause.fix("Check its name. A worker that declares nothing needs the definitions imported first")
                    }
                    ErrorKind::Denied => cause.fix("Grant what `warrener topology permissions` prints"),
                    _ => cause.during(format_args!("subscribing to {}", self.queue)),
                }
            })?;
        }
        Ok(())
    }
}
