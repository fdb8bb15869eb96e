//! One channel's copies that the broker has yet to confirm. Pure bookkeeping, by the tags of their originals.

use super::Held;
use crate::{
    Error,
    outgoing::Outgoing,
    worker::copier::{Copied, Tagged},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};
use tokio::time::Instant;

/// How long new jobs wait for a redelivered one's copy. A crash before the confirm would count against it again.
const RECOUNT_PATIENCE: Duration = Duration::from_millis(500);

/// A refusal is remembered this long, so that a queue which takes some copies and not others reads as one state.
const REFUSAL_LINGERS: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct PendingCopies {
    /// They go out at the end of the turn.
    unsent: Vec<Tagged>,
    unconfirmed: BTreeMap<u64, Held>,
    refused: BTreeSet<u64>,
    last_refusal: Option<(Error, Instant)>,
    /// Redelivered jobs whose copies new jobs wait for, and until when.
    recounting: BTreeSet<u64>,
    recount_deadline: Option<Instant>,
    has_new_suspects: bool,
}

impl PendingCopies {
    pub fn add(&mut self, original: &Held, copy: Outgoing) {
        self.unsent.push((original.tag, copy));
        self.unconfirmed.insert(original.tag, original.clone());
    }

    /// Adds the copy of a redelivered job, which carries its count of deaths.
    pub fn add_recount(&mut self, original: &Held, copy: Outgoing, is_suspect: bool, now: Instant) {
        self.add(original, copy);
        self.has_new_suspects |= is_suspect;
        self.recounting.insert(original.tag);
        self.recount_deadline.get_or_insert(now + RECOUNT_PATIENCE);
    }

    pub fn take_unsent(&mut self) -> Vec<Tagged> {
        std::mem::take(&mut self.unsent)
    }

    pub fn note(&mut self, copied: &Copied, now: Instant) {
        for tag in &copied.confirmed {
            self.unconfirmed.remove(tag);
            self.refused.remove(tag);
            self.recounting.remove(tag);
        }
        self.recount_deadline.take_if(|_| self.recounting.is_empty());
        if let Some((tags, cause)) = &copied.refused {
            self.refused.extend(tags);
            self.last_refusal = Some((cause.clone(), now));
        }
    }

    /// Whether new suspects have all reached their queue. It says so once.
    pub fn take_new_suspects(&mut self) -> bool {
        self.recounting.is_empty() && std::mem::take(&mut self.has_new_suspects)
    }

    /// Until when no job should start.
    pub fn recounting_until(&self, now: Instant) -> Option<Instant> {
        self.recount_deadline.filter(|&until| now < until)
    }

    pub fn is_empty(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    pub fn originals(&self) -> impl Iterator<Item = &Held> {
        self.unconfirmed.values()
    }

    /// Whether any has not been refused, and so should be confirmed soon.
    pub fn any_under_way(&self) -> bool {
        self.unconfirmed.len() > self.refused.len()
    }

    pub fn refusal(&self, now: Instant) -> Option<&Error> {
        let (cause, at) = self.last_refusal.as_ref()?;
        (!self.refused.is_empty() || now < *at + REFUSAL_LINGERS).then_some(cause)
    }
}
