//! Sees copies through to the broker's confirm. One that fails is held and tried again, never dropped.
//!
//! A queue with no leader stops every channel that publishes to it. So copies for a queue that has
//! failed one go by a siding, a channel of their own, until the queue takes them again.

use super::{consumer::Command, running::Shared, supervisor::Pauses};
use crate::{Error, ErrorKind, amqp::Outbox, outgoing::Outgoing};
use futures_util::future::{join, join_all};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use tokio::sync::mpsc;

/// A copy, with the delivery tag of its original.
pub(super) type Tagged = (u64, Outgoing);

/// What became of one try at some copies.
#[derive(Debug)]
pub(super) struct Copied {
    /// The channel that the originals came on.
    pub channel: u64,
    /// The originals that may now be acked.
    pub confirmed: Vec<u64>,
    /// Those whose copies failed on their siding, and the last cause.
    pub refused: Option<(Vec<u64>, Error)>,
}

/// By the name of their queue.
#[derive(Debug, Default)]
pub(super) struct Sidings(Mutex<HashMap<String, Outbox>>);

impl Sidings {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Outbox>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Works for one channel of one consumer.
pub(super) struct Copier {
    pub shared: Arc<Shared>,
    pub consumer: mpsc::UnboundedSender<Command>,
    pub channel: u64,
}

impl Copier {
    pub async fn see_through(self, mut copies: Vec<Tagged>) {
        let troubled = {
            let sidings = self.shared.sidings.lock();
            copies.extract_if(.., |(_, copy)| sidings.contains_key(queue_of(copy))).collect()
        };
        let usual = async {
            // These may have failed only for the company that they were in, so nobody is told yet.
            let failed = self.send(&self.shared.outbox, copies, None).await;
            self.see_through_sidings(failed).await;
        };
        join(usual, self.see_through_sidings(troubled)).await;
    }

    async fn see_through_sidings(&self, copies: Vec<Tagged>) {
        let mut by_queue = HashMap::<_, Vec<_>>::new();
        for (tag, copy) in copies {
            by_queue.entry(queue_of(&copy).to_owned()).or_default().push((tag, copy));
        }
        join_all(by_queue.into_iter().map(|(queue, copies)| self.see_through_siding(queue, copies))).await;
    }

    async fn see_through_siding(&self, queue: String, mut copies: Vec<Tagged>) {
        let (Shared { outbox, sidings, .. }, mut pauses) = (&*self.shared, Pauses::new());
        loop {
            let siding = sidings.lock().entry(queue.clone()).or_insert_with(|| outbox.siding()).clone();
            copies = self.send(&siding, copies, Some(&queue)).await;
            if copies.is_empty() {
                sidings.lock().remove(&queue);
                return;
            }
            pauses.wait().await;
        }
    }

    /// Tells the consumer what was confirmed, and gives the rest. Failures are laid to `blamed`, if there is one.
    async fn send(&self, outbox: &Outbox, copies: Vec<Tagged>, blamed: Option<&str>) -> Vec<Tagged> {
        if copies.is_empty() {
            return copies;
        }
        let (tags, messages): (Vec<_>, Vec<_>) = copies.into_iter().unzip();
        let messages: Arc<[_]> = messages.into();
        let results = outbox.send(messages.clone()).await;
        let (mut confirmed, mut failed, mut cause) = (Vec::with_capacity(tags.len()), Vec::new(), None);
        for ((tag, message), result) in tags.into_iter().zip(&*messages).zip(results) {
            let Err(error) = result else {
                confirmed.push(tag);
                continue;
            };
            if error.kind() == ErrorKind::Missing {
                self.shared.link.ask_for_repair();
            }
            failed.push((tag, message.clone()));
            cause = Some(error);
        }
        let refused = blamed.zip(cause).map(|(queue, cause)| {
            (failed.iter().map(|&(tag, _)| tag).collect(), cause.during(format_args!("copying to {queue}")))
        });
        _ = self.consumer.send(Command::Copied(Copied { channel: self.channel, confirmed, refused }));
        failed
    }
}

fn queue_of(copy: &Outgoing) -> &str {
    copy.copy_for.as_deref().unwrap_or_default()
}
