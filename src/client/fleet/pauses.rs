//! Pausing and resuming. Each pause is a message in `<app>.control.pauses`, which one reader has at a time.

use super::{Fleet, Pause, Workers, require_queue, with_control_fix};
use crate::{
    amqp::{Admin, Connection},
    client::reading::{Browser, Mode, PATIENCE, WINDOW_BYTES},
    error::{Error, ErrorKind, Result, require},
    format::{
        control,
        topology::{Depth, Names, QueueLayout},
    },
};
use jiff::{SignedDuration, Timestamp};
use std::{collections::BTreeMap, time::Duration};
use tokio::time::{Instant, sleep};

const LONGEST_TEXT: usize = 500;

/// A pause that has ended is deleted this much later, since the reader's clock may be ahead.
const KEPT_AFTER_END: SignedDuration = SignedDuration::from_hours(1);

/// How long a paused queue's consumers get to go. One can stay for three seconds, to keep the queue's order.
const CANCEL_PATIENCE: Duration = Duration::from_secs(4);

/// How far a pause or a resume has got.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reach {
    /// The workers, as they answered once they had it. The silent ones learn of it when they are back.
    pub workers: Workers,
    /// After a pause, the queue's consumers that go on all the same: older workers, or other programs.
    pub unreached: u32,
    /// The pause that this one replaced, or that was lifted.
    pub before: Option<Pause>,
}

/// The queue's messages, held.
struct Notes {
    browser: Browser,
    /// Each with its tag, oldest first.
    pauses: Vec<(u64, Pause)>,
}

impl Notes {
    async fn take(connection: &Connection, names: &Names, patience: Duration) -> Result<Self> {
        let (mut browser, mut pauses) =
            (Browser::open(connection, &names.pauses(), Mode::Still, patience).await?, Vec::new());
        while let chunk = browser.next(WINDOW_BYTES).await?
            && !chunk.is_empty()
        {
            pauses
                .extend(chunk.iter().filter_map(|note| Some((note.tag, serde_json::from_slice(&note.job.body).ok()?))));
        }
        if browser.ended_early {
            browser.close(false).await?;
            return Err(Error::new(ErrorKind::Busy, "the broker did not send all the pauses").fix("Try again"));
        }
        Ok(Self { browser, pauses })
    }

    /// A command that was killed half-way leaves two notes for a queue, and then the later one counts.
    fn by_queue(&self) -> BTreeMap<String, Pause> {
        let mut notes = Vec::from_iter(self.pauses.iter().map(|(_, pause)| (pause.queue.clone(), pause.clone())));
        notes.sort_by_key(|(_, pause)| pause.since);
        notes.into_iter().collect()
    }

    fn delete(&mut self, should_go: impl Fn(&Pause) -> bool) -> bool {
        let gone = self.pauses.extract_if(.., |(_, pause)| should_go(pause));
        gone.map(|(tag, _)| self.browser.inbox.settle(tag)).count() > 0
    }
}

/// Unlike a read, this keeps no other reader waiting. But it is also true while the queue elects a leader.
pub(crate) async fn seems_unpaused(connection: &Connection, names: &Names) -> bool {
    Admin::new(connection).depth(&names.pauses()).await.is_ok_and(|depth| depth == Depth::default())
}

/// The stored pauses, of which some may have just ended. It waits up to `patience` for other readers.
pub(crate) async fn read_pauses(connection: &Connection, names: &Names, patience: Duration) -> Result<Vec<Pause>> {
    let mut notes = Notes::take(connection, names, patience).await?;
    let has_deleted = notes.delete(|pause| !pause.holds_at(Timestamp::now() - KEPT_AFTER_END));
    let pauses = notes.by_queue().into_values().collect();
    notes.browser.close(has_deleted).await.map(|_| pauses)
}

impl Fleet {
    /// Stops all workers from starting the queue's jobs, and those that start later too. Running jobs finish.
    ///
    /// The pause is kept in the broker, and replaces any that the queue has.
    ///
    /// # Errors
    /// If the queue is not this application's, or the broker does not confirm the pause.
    pub async fn pause(&self, pause: Pause) -> Result<Reach> {
        let is_short = |text: &String| text.len() <= LONGEST_TEXT;
        require(pause.why.iter().all(is_short), "why", "expected at most 500 bytes")?;
        require(is_short(&pause.by), "by", "expected at most 500 bytes")?;
        let (queue, mut admin) = (pause.queue.clone(), self.admin().await?);
        require_queue(&mut admin, &queue).await?;
        if let Some(marker) = self.names.marker(&QueueLayout::new(queue.clone()))
            && !admin.has_exchange(&marker).await?
        {
            let cause = format_args!("no current worker of the application {:?} has set up {queue:?}", self.app());
            return Err(with_control_fix(Error::new(ErrorKind::Missing, cause)));
        }
        let mut reach = self.change_pause(&queue, Some(pause)).await?;
        // A single active consumer stays until its jobs have ended.
        let finishing = reach.workers.of_queue(&queue).filter(|(_, it)| it.running > 0).count() as u32;
        let deadline = Instant::now() + CANCEL_PATIENCE;
        loop {
            let consumers = admin.depth(&queue).await?.consumers;
            if consumers == 0 || Instant::now() > deadline {
                reach.unreached = consumers.saturating_sub(finishing + reach.workers.silent);
                return Ok(reach);
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Lifts the queue's pause, if it has one. It does not lift a worker's own [pause](crate::WorkerHandle::pause).
    ///
    /// # Errors
    /// If there is neither such a pause nor such a queue, or the connection is lost.
    pub async fn resume(&self, queue: &str) -> Result<Reach> {
        let reach = self.change_pause(queue, None).await?;
        if reach.before.is_none() {
            require_queue(&mut self.admin().await?, queue).await?;
        }
        Ok(reach)
    }

    /// The pauses that hold now.
    ///
    /// # Errors
    /// If their queue is missing or may not be read, or the connection is lost.
    pub async fn pauses(&self) -> Result<Vec<Pause>> {
        let connection = self.reader.shared().await?;
        if seems_unpaused(&connection, &self.names).await {
            return Ok(Vec::new());
        }
        let pauses = read_pauses(&connection, &self.names, PATIENCE).await.map_err(with_control_fix)?;
        Ok(pauses.into_iter().filter(|pause| pause.holds_at(Timestamp::now())).collect())
    }

    /// The workers are told while the notes are held, so they hear two operators' changes in the order of their making.
    async fn change_pause(&self, queue: &str, pause: Option<Pause>) -> Result<Reach> {
        let mut notes =
            Notes::take(&self.reader.shared().await?, &self.names, PATIENCE).await.map_err(with_control_fix)?;
        let mut pauses = notes.by_queue();
        let before = pauses.remove(queue).filter(|before| before.holds_at(Timestamp::now()));
        let change = async {
            if let Some(pause) = pause {
                let note = control::message(&self.names, control::TO_PAUSES, &pause);
                let confirms = self.dispatcher.send_unless_blocked([note].into()).await;
                confirms.into_iter().collect::<Result<()>>().map_err(with_control_fix)?;
                pauses.insert(queue.to_owned(), pause);
            }
            notes.delete(|pause| pause.queue == queue);
            self.ask(Some(pauses.into_values().collect()), None).await
        };
        let asked = change.await;
        notes.browser.close(true).await?;
        Ok(Reach { workers: self.collect(asked?).await?, unreached: 0, before })
    }
}
