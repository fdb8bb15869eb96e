//! Decides what a redelivery means. Pure.
//!
//! The broker counts a worker's death against every job that it held, so a delivery limit alone would
//! park the innocent. Here a job that was present at two deaths becomes a suspect, and only further
//! deaths while it runs alone convict it.

use crate::{Few, amqp::Received, message::Delivery};
use std::{
    collections::{HashMap, hash_map::Entry},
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

    /// The fewest returns that it stands for.
    pub fn count(self) -> u32 {
        match self {
            Self::Never | Self::Miscounted => 0,
            Self::Flagged => 1,
            Self::Counted(count) => count,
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
    /// Jobs that this process held when it lost a channel, with the deaths that each had by then. It is
    /// alive, so they have had no more.
    alibis: HashMap<u64, Few<u32>>,
}

impl CrashGuard {
    pub fn vouch_for(&mut self, delivery: &Delivery, deaths: u32) {
        if self.alibis.len() >= MOST_REMEMBERED {
            self.alibis = HashMap::new();
        }
        self.alibis.entry(fingerprint(delivery)).or_default().push(deaths);
    }

    /// How many deaths this job has been present at. It uses up the job's alibi.
    pub fn deaths(&mut self, delivery: &Delivery, returns: Returns) -> u32 {
        let deaths = delivery.evidence.deaths.saturating_add(returns.count());
        let alibi = if returns.count() > 0 { self.take_alibi(delivery) } else { None };
        deaths.min(alibi.unwrap_or(deaths))
    }

    fn take_alibi(&mut self, delivery: &Delivery) -> Option<u32> {
        if self.alibis.is_empty() {
            return None;
        }
        let Entry::Occupied(mut alibis) = self.alibis.entry(fingerprint(delivery)) else { return None };
        if alibis.get().len() > 1 { alibis.get_mut().pop() } else { alibis.remove().pop() }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Job, evidence::Evidence};

    #[test]
    fn an_alibi_excuses_one_return_and_none_of_the_deaths_before_it() {
        let (mut guard, job) =
            (CrashGuard::default(), Delivery::new((Job::new("x"), Evidence::default()), <_>::default()));
        guard.vouch_for(&job, 3);
        assert_eq!([4, 5].map(|count| guard.deaths(&job, Returns::Counted(count))), [3, 5]);
    }
}
