//! What reading dead letters and reading waiting jobs have in common: one pass over a queue, filters, summaries and
//! selections.

mod browser;
mod filter;
mod selection;
mod summary;
mod windows;

pub(super) use browser::{Browser, CHUNK_BYTES, Mode, PATIENCE};
pub use filter::Filter;
pub use selection::{Pass, Selection};
pub(super) use selection::{Selector, Taken};
pub use summary::{Group, Summary};
pub(super) use windows::{WINDOW_BYTES, Windows};

use crate::job::Job;
use jiff::Timestamp;

/// What is asked of a dead letter or a waiting job.
#[derive(Debug, Clone, Copy)]
pub(super) struct Facts<'a> {
    pub id: &'a str,
    pub queue: &'a str,
    pub reason: &'a str,
    pub error: &'a str,
    pub failed_at: Option<Timestamp>,
    /// The time that a summary shows.
    pub shown_at: Option<Timestamp>,
    pub app_version: Option<&'a str>,
    pub job: &'a Job,
}

impl Facts<'_> {
    pub fn group(&self) -> String {
        summary::group_id(self.reason, &crate::text::mask(self.error))
    }
}
