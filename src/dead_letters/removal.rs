//! Replaying and purging: first a selection, which a person can approve, and then the act on just that.

use super::{Browser, DeadLetter, Dlq, Filter, Pass, Summary, Windows};
use crate::{
    ErrorKind,
    amqp::Connection,
    error::{Result, require},
    schedule::Pace,
};
use std::{collections::HashMap, ops::ControlFlow, time::Duration};
use tokio::time::{Instant, sleep_until};

/// A killed replay repeats at most one wave.
const LARGEST_WAVE: usize = 1000;
const WAVES_PER_SECOND: u32 = 50;

/// The letters that met a filter at one moment. Those parked later are not in it, even the same jobs again.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Identical letters that others parked share an id, so each id has a count.
    ids: HashMap<String, u32>,
    summary: Summary,
    pass: Pass,
    /// A replay can be slow, and must not fetch more than it can hold.
    windows: Windows,
}

impl Selection {
    /// The letters by group.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// How many were selected, and of how many.
    pub fn pass(&self) -> Pass {
        self.pass
    }

    fn take(&mut self, id: &str) -> bool {
        let Some((id, count)) = self.ids.remove_entry(id) else { return false };
        self.ids.extend((count > 1).then_some((id, count - 1)));
        true
    }
}

enum Fate {
    Replay(Pace),
    Purge,
}

/// A replay or a purge under way.
struct Removal<Progress> {
    selection: Selection,
    fate: Fate,
    wave: usize,
    removed: u64,
    progress: Progress,
}

impl Dlq {
    /// Notes which letters meet the filter now. It changes nothing.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub async fn select(&self, filter: &Filter) -> Result<Selection> {
        let (mut ids, mut summary) = (HashMap::new(), Summary::default());
        let note = |letter: DeadLetter| {
            summary.add(&letter);
            *ids.entry(letter.id).or_default() += 1;
            ControlFlow::Continue(())
        };
        let (pass, windows) = self.first_pass(filter, note).await?;
        Ok(Selection { ids, summary, pass, windows })
    }

    /// Moves the letters back to their queue alone, at `rate` a second, with fresh attempts and their
    /// history. Gives how many it moved.
    ///
    /// A letter leaves the DLQ only when its copy is confirmed, so stopping at any point loses none.
    /// `progress` hears the count so far, and can break off, which repeats none either.
    ///
    /// # Errors
    /// As for [`read`](Self::read), or if the queue is gone or refuses jobs.
    pub async fn replay(
        &self,
        selection: Selection,
        rate: u32,
        progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64> {
        require(rate > 0, "rate", "expected 1 or more jobs a second")?;
        let (pace, wave) = (Pace::new(rate, Duration::from_secs(1)), (rate / WAVES_PER_SECOND) as usize);
        self.remove(Removal {
            selection,
            fate: Fate::Replay(pace),
            wave: wave.clamp(1, LARGEST_WAVE),
            removed: 0,
            progress,
        })
        .await
    }

    /// Deletes the letters for good, and gives how many it deleted. `progress` is as for [`replay`](Self::replay).
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub async fn purge(&self, selection: Selection, progress: impl FnMut(u64) -> ControlFlow<()>) -> Result<u64> {
        self.remove(Removal { selection, fate: Fate::Purge, wave: LARGEST_WAVE, removed: 0, progress }).await
    }

    async fn remove(&self, mut removal: Removal<impl FnMut(u64) -> ControlFlow<()>>) -> Result<u64> {
        loop {
            let (connection, before) = (self.connect().await?, removal.removed);
            let result = self.remove_in_one_pass(&connection, &mut removal).await;
            connection.close().await;
            match result {
                // The broker closes a channel that holds letters past its consumer timeout. A new pass takes up the rest.
                // Acks may have been lost with the channel, so a purge could not say that it had deleted those.
                Err(error)
                    if removal.removed > before
                        && matches!(removal.fate, Fate::Replay(_))
                        && matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Unreachable) => {}
                Err(error) => {
                    return Err(error.during(format_args!(
                        "stopped after about {} dead letters; the others are still in {}",
                        removal.removed, self.name
                    )));
                }
                Ok(()) => return Ok(removal.removed),
            }
        }
    }

    async fn remove_in_one_pass(
        &self,
        connection: &Connection,
        removal: &mut Removal<impl FnMut(u64) -> ControlFlow<()>>,
    ) -> Result<()> {
        let mut browser =
            Browser::open(connection, &self.name, removal.selection.windows.again_without(removal.removed)).await?;
        'pass: while !removal.selection.ids.is_empty()
            && let chunk = browser.next_letters().await?
            && !chunk.is_empty()
        {
            let mut letters = chunk.into_iter().map(|received| (received.tag, self.letter(received)));
            loop {
                if (removal.progress)(removal.removed).is_break() {
                    // So that no further pass takes them up.
                    removal.selection.ids.clear();
                    break 'pass;
                }
                let selected = letters.by_ref().filter(|(_, letter)| removal.selection.take(&letter.id));
                let (tags, wave): (Vec<_>, Vec<_>) = selected.take(removal.wave).unzip();
                if wave.is_empty() {
                    break;
                }
                let results = self.dispose_of(&wave, &mut removal.fate, &browser).await;
                let mut failure = None;
                for ((tag, letter), result) in tags.into_iter().zip(wave).zip(results) {
                    match result {
                        Ok(()) => {
                            browser.inbox.settle(tag);
                            removal.removed += 1;
                        }
                        Err(error) => {
                            *removal.selection.ids.entry(letter.id).or_default() += 1;
                            failure = Some(error);
                        }
                    }
                }
                browser.inbox.flush();
                if let Some(error) = failure {
                    _ = browser.close().await;
                    return Err(error);
                }
            }
        }
        browser.close().await.map(drop)
    }

    /// Says of each letter whether it may now be acked.
    async fn dispose_of(&self, wave: &[DeadLetter], fate: &mut Fate, browser: &Browser) -> Vec<Result<()>> {
        if let Fate::Replay(pace) = fate {
            sleep_until(pace.wait_until(Instant::now()).unwrap_or_else(Instant::now)).await;
            pace.spend(wave.len(), Instant::now());
        }
        // A copy of a letter that can no longer be acked would only be a repeat.
        match browser.inbox.check_open() {
            Ok(()) if matches!(fate, Fate::Replay(_)) => self.import(wave).await,
            other => vec![other; wave.len()],
        }
    }
}
