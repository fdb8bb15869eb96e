//! Pausing for an outage: wait, probe with one job, and resume gently.

use crate::{
    FailureKind,
    decide::{LONGEST_AFTER, Outcome},
};
use std::time::Duration;
use tokio::time::Instant;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// What a run says about the queue's dependencies. A batch says the greatest of its jobs'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Signal {
    /// The run may never have reached them.
    Silent,
    Answered,
    TimedOut,
    /// With the time to wait, if the handler named one.
    Down(Option<Duration>),
}

impl From<&Outcome> for Signal {
    fn from(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Answered,
            Outcome::AlreadyDone => Self::Silent,
            Outcome::Failed(failure) | Outcome::Withheld(failure) => match failure.kind {
                _ if failure.is_of_this_job => Self::Silent,
                FailureKind::Unavailable => Self::Down(failure.wait),
                FailureKind::Timeout => Self::TimedOut,
                FailureKind::Retryable | FailureKind::Permanent => Self::Answered,
                _ => Self::Silent,
            },
        }
    }
}

#[derive(Debug)]
pub(super) enum Outage {
    /// No outage. After one, `allowed` handlers may run, and one more with each answer.
    Over {
        allowed: usize,
    },
    Waiting {
        until: Instant,
        waited: Duration,
    },
    Probing {
        waited: Duration,
    },
}

impl Outage {
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Over { .. })
    }

    /// Notes that a job starts, and says whether it is the probe.
    pub fn start(&mut self) -> bool {
        let Self::Waiting { waited, .. } = *self else { return false };
        *self = Self::Probing { waited };
        true
    }

    pub fn finish(&mut self, was_probe: bool, signal: Signal, now: Instant) {
        let wait = |waited: Duration, named: Option<Duration>| Self::Waiting {
            until: now + named.map_or(waited, |named| named.clamp(FIRST_WAIT, LONGEST_AFTER)),
            waited,
        };
        *self = match (&*self, signal) {
            (Self::Over { .. }, Signal::Down(named)) => wait(FIRST_WAIT, named),
            (&Self::Over { allowed }, Signal::Answered) => Self::Over { allowed: allowed.saturating_add(1) },
            (&Self::Probing { waited }, _) if was_probe => {
                let longer = (waited * 2).min(LONGEST_WAIT);
                match signal {
                    Signal::Answered => Self::Over { allowed: 2 },
                    Signal::Silent => Self::Waiting { until: now, waited },
                    Signal::TimedOut => wait(longer, None),
                    Signal::Down(named) => wait(longer, named),
                }
            }
            // A job that started before the pause tells nothing new.
            _ => return,
        };
    }
}
