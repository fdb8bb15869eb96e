//! Decides what a redelivery means. Pure.
//!
//! The broker counts a worker's death against every job that it held, so a delivery limit alone would
//! park the innocent. Here a job that was present at two deaths becomes a suspect, and only further
//! deaths while it runs alone convict it.

use crate::{amqp::Received, message::Delivery};
use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

pub(super) const DEATHS_TO_SUSPECT: u32 = 2;

/// Counted from when it became a suspect. Only the first of them can be in company.
pub(super) const DEATHS_TO_CONVICT: u32 = 3;

/// Jobs that went to other workers are never claimed, so the memory is cleared at this size.
const MOST_REMEMBERED: usize = 1 << 17;

/// What the broker says of a delivery's past.
#[derive(Debug, Clone, Copy)]
pub(super) enum Returns {
    Never,
    /// A classic queue keeps only a flag.
    Flagged,
    Counted(u32),
    /// A first delivery whose publisher sent a count of one. A classic queue would pass that on
    /// at each redelivery, so that the job never became a suspect.
    Miscounted,
}

impl Returns {
    pub fn of(received: &Received) -> Self {
        match (received.redelivered, received.stated_count()) {
            (false, Some(1)) => Self::Miscounted,
            (false, _) => Self::Never,
            (true, None | Some(0)) => Self::Flagged,
            (true, Some(count)) => Self::Counted(count),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Triage {
    Run,
    /// Copy it to the back of its queue with this many deaths in its header, and the broker's count reset.
    Recount(u32),
    /// Copy it to the suspects, with this many deaths as one of them.
    Suspect(u32),
}

impl Triage {
    /// For a job from the work queue that has been present at `deaths`, of which its header had `noted`.
    pub fn of(returns: Returns, deaths: u32, noted: u32) -> Self {
        match returns {
            // A suspect that was put off comes back with all its deaths. It runs once more, whatever they are.
            _ if deaths >= DEATHS_TO_SUSPECT => {
                Self::Suspect(noted.saturating_sub(DEATHS_TO_SUSPECT).min(DEATHS_TO_CONVICT - 1))
            }
            Returns::Miscounted => Self::Recount(deaths),
            // A restarted broker flags a classic queue's whole backlog, too much to run one by one.
            Returns::Flagged if deaths > noted => Self::Recount(deaths),
            // Lost connections must not use up the delivery limit of a queue that we did not make.
            Returns::Counted(count) if count >= DEATHS_TO_SUSPECT => Self::Recount(deaths),
            Returns::Never | Returns::Flagged | Returns::Counted(_) => Self::Run,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct CrashGuard {
    /// Jobs that this process held when it lost a channel. It is alive, so they did not kill it.
    alibis: HashMap<u64, u32>,
}

impl CrashGuard {
    pub fn vouch_for(&mut self, delivery: &Delivery) {
        if self.alibis.len() >= MOST_REMEMBERED {
            self.alibis = HashMap::new();
        }
        *self.alibis.entry(fingerprint(delivery)).or_default() += 1;
    }

    /// How many deaths this job has been present at. It uses up the job's alibi.
    pub fn deaths(&mut self, delivery: &Delivery, returns: Returns) -> u32 {
        let counted = match returns {
            Returns::Never | Returns::Miscounted => 0,
            _ if self.take_alibi(delivery) => 0,
            Returns::Flagged => 1,
            Returns::Counted(count) => count,
        };
        delivery.evidence.deaths.saturating_add(counted)
    }

    fn take_alibi(&mut self, delivery: &Delivery) -> bool {
        if self.alibis.is_empty() {
            return false;
        }
        let fingerprint = fingerprint(delivery);
        let Some(count) = self.alibis.remove(&fingerprint) else { return false };
        self.alibis.extend((count > 1).then_some((fingerprint, count - 1)));
        true
    }
}

fn fingerprint(delivery: &Delivery) -> u64 {
    let mut hasher = DefaultHasher::new();
    (
        &delivery.job.body,
        &delivery.job.properties.message_id,
        &delivery.evidence.routing_key,
        delivery.evidence.attempts,
    )
        .hash(&mut hasher);
    hasher.finish()
}
