//! One pass over a queue. What is not settled stays held until the end, and then goes back in its order.
//!
//! The pass is a series of consumers, each with a prefetch that it uses up exactly. One is always
//! subscribed, which is how other readers and the workers' metrics know that somebody is reading.

use super::windows::Windows;
use crate::{
    amqp::{Admin, Connection, Connector, Inbox, Throttle},
    client::inspector::COUNT_PATIENCE,
    error::{Error, ErrorKind, Result},
    job::Received,
    settings::Broker,
};
use futures_util::FutureExt;
use std::{future::poll_fn, time::Duration};
use tokio::time::{Instant, sleep, timeout};

/// How much a pass that only reads takes at a time.
pub(in crate::client) const CHUNK_BYTES: usize = 1 << 20;

/// How long to wait for another reader to finish, and for a queue that has messages to deliver one.
pub(in crate::client) const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_mins(1);

/// After this long in which no more than heartbeats have come, the pass asks whether any messages are left.
const LULL: Duration = Duration::from_secs(2);
const HEARTBEAT_BYTES: u64 = 32;

/// The same where messages leave all the time, and holding the others makes them late. A large window takes longer to begin.
const SHORT_LULL: Duration = Duration::from_millis(100);
const LULL_PER_MESSAGE: Duration = Duration::from_micros(50);

/// What a message takes in memory, beside its body and properties.
const OVERHEAD_BYTES: usize = 512;

/// What else takes messages from the queue.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::client) enum Mode {
    Still,
    /// Its TTL.
    Expiring,
    /// Workers. The pass must settle all that it gets, since a return there counts as a crash.
    Consumed,
}

pub(in crate::client) struct Browser {
    pub inbox: Inbox,
    /// How many there were when the pass began. It reads no more than that.
    pub total: u64,
    pub read: u64,
    /// Whether it gave up on messages that never came.
    pub ended_early: bool,
    windows: Windows,
    /// If it was made for this pass.
    own_connection: Option<Connection>,
    throttle: Throttle,
    admin: Admin,
    queue: String,
    mode: Mode,
    /// The prefetch of the newest consumer.
    window: u16,
    /// How many of that consumer's messages are still to come.
    expected: u16,
    /// Whether a quorum queue had delivered the last message before.
    among_returned: bool,
}

impl Browser {
    /// A pass on a connection of its own, which reads little ahead however large the messages are.
    pub async fn connect(broker: &Broker, queue: &str, mode: Mode, windows: Windows) -> Result<Self> {
        let throttle = Throttle::default();
        let connection =
            Connector::with_throttle(broker, "warrener", "reader", Some(throttle.clone()))?.connect().await?;
        let browser = Self::open(&connection, queue, mode, PATIENCE).await?;
        Ok(Self { own_connection: Some(connection), throttle, windows, ..browser })
    }

    /// Two readers would each see a part, so this waits up to `patience` to be the only one.
    pub async fn open(connection: &Connection, queue: &str, mode: Mode, patience: Duration) -> Result<Self> {
        let (mut admin, deadline) = (Admin::new(connection), Instant::now() + patience);
        admin.patience = COUNT_PATIENCE;
        // A quorum queue with no leader counts as empty. Counts are real if the last one showed our own consumer.
        let mut are_counts_real = false;
        loop {
            let before = admin.depth(queue).await?;
            if before.consumers == 0 || mode == Mode::Consumed {
                let mut inbox = Inbox::open(connection).await?;
                inbox.subscribe(queue, 1).await?;
                let after = admin.depth(queue).await?;
                let is_alone = after.consumers == 1;
                if (is_alone && (before.ready > 0 || are_counts_real)) || mode == Mode::Consumed {
                    let total = before.ready.max(after.ready);
                    return Ok(Self {
                        inbox,
                        total,
                        read: 0,
                        ended_early: false,
                        windows: Windows::default(),
                        own_connection: None,
                        throttle: Throttle::default(),
                        admin,
                        queue: queue.to_owned(),
                        mode,
                        window: 1,
                        expected: u16::from(total > 0),
                        among_returned: mode != Mode::Consumed,
                    });
                }
                inbox.unsubscribe().await?;
                inbox.close().await?;
                are_counts_real = after.consumers > 0;
                if is_alone {
                    continue;
                }
            }
            if Instant::now() > deadline {
                let cause = format_args!("somebody else is reading {queue}, so only a part of it would show");
                return Err(Error::new(ErrorKind::Busy, cause).fix("Try again when they are done"));
            }
            sleep(Duration::from_millis(rand::random_range(20..200))).await;
        }
    }

    /// The next messages, of about so many bytes at most, or none at the end.
    ///
    /// When they complete a window, their consumer is cancelled. An ack for them then brings no further message.
    pub async fn next(&mut self, most_bytes: usize) -> Result<Vec<Received>> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while bytes < most_bytes
            && let Some(message) = self.next_in_window().await?
        {
            let size = message.job.body.len() + message.job.properties.frame_len() + OVERHEAD_BYTES;
            self.windows.note(size);
            bytes += size;
            messages.push(message);
        }
        self.read += messages.len() as u64;
        self.among_returned = self.mode != Mode::Consumed && messages.last().is_some_and(Received::was_returned);
        if self.expected == 0 {
            let mut left = if messages.is_empty() || self.ended_early { 0 } else { self.total - self.read };
            if self.mode != Mode::Still && left > 0 {
                left = left.min(self.admin.depth(&self.queue).await?.ready);
            }
            if self.mode == Mode::Consumed && left == 0 {
                messages.extend(self.inbox.unsubscribe().await?);
            } else if !messages.is_empty() && !self.ended_early {
                self.window = self.windows.next(self.window, left);
                self.expected = left.min(self.window.into()) as u16;
                self.inbox.subscribe(&self.queue, self.window).await?;
                self.inbox.cancel(1);
            }
        }
        Ok(messages)
    }

    async fn next_in_window(&mut self) -> Result<Option<Received>> {
        let lull = if self.mode == Mode::Still { LULL } else { SHORT_LULL + LULL_PER_MESSAGE * self.window.into() };
        let (mut silence, mut seems_empty) = (Duration::ZERO, false);
        while self.expected > 0 {
            let received = self.throttle.received();
            match timeout(lull, poll_fn(|cx| self.inbox.poll_next(cx))).await {
                Ok(message) => {
                    self.throttle.took();
                    self.expected -= 1;
                    return message.map(Some);
                }
                // A large one is on its way over a slow link.
                Err(_) if self.throttle.received() > received + HEARTBEAT_BYTES => {
                    (silence, seems_empty) = (Duration::ZERO, false);
                }
                // Somebody purged it, or messages expired.
                Err(_) if seems_empty => (self.expected, self.ended_early) = (0, true),
                Err(_) if silence >= LONGEST_SILENCE => {
                    let cause = format_args!("{} has messages, but has delivered none for a minute", self.queue);
                    return Err(Error::new(ErrorKind::Unreachable, cause));
                }
                // Messages that are on their way here are not ready either, so they get one more lull to arrive.
                Err(_) => (silence, seems_empty) = (silence + lull, self.admin.depth(&self.queue).await?.ready == 0),
            }
        }
        Ok(None)
    }

    /// Returns when the broker has taken the messages back, so that the next count is right. Gives the
    /// windows, from which a further pass can learn. If it fails, acks may have had no effect.
    pub async fn close(mut self, has_acked: bool) -> Result<Windows> {
        // A quorum queue puts what it takes back behind what it took back before. To stop among
        // messages that have been read would therefore change their order.
        while self.among_returned && !self.next(CHUNK_BYTES).await?.is_empty() {}
        // The broker's answers come behind what it is sending.
        while self.next_in_window().await?.is_some() {}
        if self.mode == Mode::Consumed {
            self.inbox.secure_acks(&self.queue).await?;
        } else if has_acked {
            // The queue answers this after the acks, and after any word that it has taken the messages back.
            self.inbox.flush();
            self.inbox.subscribe(&self.queue, 1).await?;
            while poll_fn(|cx| self.inbox.poll_next(cx)).now_or_never().transpose()?.is_some() {}
        }
        match self.mode {
            Mode::Still => self.inbox.close().await?,
            Mode::Expiring | Mode::Consumed => self.inbox.return_all_and_close().await?,
        }
        if let Some(connection) = self.own_connection {
            let deadline = Instant::now() + if self.mode == Mode::Still { LULL } else { Duration::ZERO };
            while self.admin.depth(&self.queue).await?.consumers > 0 && Instant::now() < deadline {
                sleep(Duration::from_millis(5)).await;
            }
            connection.close().await;
        }
        Ok(self.windows)
    }
}
