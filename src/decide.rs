//! The pure decision: from how a run ended to what happens to the job.

use crate::{Backoff, Failure, FailureKind, topology::ladder};
use rand::{Rng, RngExt};
use serde::Serialize;
use std::{fmt, time::Duration};

/// The longest that `Failure::after` can ask for. A server's `Retry-After` may say anything.
pub(crate) const LONGEST_AFTER: Duration = Duration::from_hours(24);

/// Enough that a job met by an outage does not come straight back. It then waits in its queue.
const OUTAGE_DELAY: Duration = Duration::from_secs(1);

/// For a job that neither its backoff nor its age would ever end.
const USUAL_ATTEMPTS: u32 = 10;

/// What the worker does with a job after one run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The handler succeeded.
    Ack,
    /// The job's key had already finished, so it is acked without running.
    Duplicate,
    /// An attempt is spent, and the job comes back after `delay` plus `jitter`.
    Retry {
        /// The backoff's step, or the wait that the failure asked for.
        delay: Duration,
        /// The random part.
        jitter: Duration,
    },
    /// The job comes back after this long, with no attempt spent.
    Defer(Duration),
    /// The job goes to the DLQ.
    Park(Reason),
}

/// Why a job is in the DLQ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Reason {
    /// The handler said that it can never work.
    Permanent,
    /// It used all its attempts, or passed `give_up_after`.
    Exhausted,
    /// Its body did not decode.
    Undecodable,
    /// Its handler panicked.
    Panicked,
    /// It killed the process, again and again.
    Crashed,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Verdict {
    pub(crate) const NAMES: [&str; 5] = ["ack", "duplicate", "retry", "defer", "park"];

    /// The verdict in one word, as in metrics and spans: `ack`, `duplicate`, `retry`, `defer` or `park`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self.index()]
    }

    pub(crate) fn index(self) -> usize {
        match self {
            Self::Ack => 0,
            Self::Duplicate => 1,
            Self::Retry { .. } => 2,
            Self::Defer(_) => 3,
            Self::Park(_) => 4,
        }
    }

    /// How long the job is away, if it comes back.
    pub(crate) fn wait(self) -> Option<Duration> {
        match self {
            Self::Retry { delay, jitter } => Some(delay + jitter),
            Self::Defer(delay) => Some(delay),
            Self::Ack | Self::Duplicate | Self::Park(_) => None,
        }
    }
}

/// How one run of a job ended.
#[derive(Debug, Clone)]
pub(crate) enum Outcome {
    Succeeded,
    AlreadyDone,
    Failed(Failure),
    /// The handler was not called, since the job's key could not be claimed.
    Withheld(Failure),
}

#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub backoff: Backoff,
    pub jitter: f64,
    pub give_up_after: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { backoff: Backoff::default(), jitter: 0.25, give_up_after: None }
    }
}

impl Policy {
    /// The backoff's delay after this attempt failed, or `None` if it was the last.
    fn step_after(&self, attempt: u32) -> Option<Duration> {
        let attempts = self.backoff.attempts.or(self.give_up_after.is_none().then_some(USUAL_ATTEMPTS));
        self.backoff.after(attempt).filter(|_| attempts.is_none_or(|attempts| attempt < attempts))
    }
}

/// `attempt` counts from 1, and `age` is the time since the job first failed.
pub(crate) fn decide(
    outcome: &Outcome,
    attempt: u32,
    age: Duration,
    policy: &Policy,
    random: &mut impl Rng,
) -> Verdict {
    let failure = match outcome {
        Outcome::Succeeded => return Verdict::Ack,
        Outcome::AlreadyDone => return Verdict::Duplicate,
        Outcome::Failed(failure) | Outcome::Withheld(failure) => failure,
    };
    let asked = failure.wait.unwrap_or_default();
    let on_the_ladder = |delay: Duration| delay.clamp(ladder::SHORTEST, ladder::LONGEST);
    let verdict = match failure.kind {
        FailureKind::Permanent => Verdict::Park(Reason::Permanent),
        FailureKind::Undecodable => Verdict::Park(Reason::Undecodable),
        FailureKind::Panicked => Verdict::Park(Reason::Panicked),
        FailureKind::Crashed => Verdict::Park(Reason::Crashed),
        FailureKind::Deferred => Verdict::Defer(on_the_ladder(asked)),
        FailureKind::Unavailable => Verdict::Defer(asked.clamp(OUTAGE_DELAY, LONGEST_AFTER)),
        FailureKind::Retryable | FailureKind::Timeout => match policy.step_after(attempt) {
            None => Verdict::Park(Reason::Exhausted),
            Some(step) => {
                let delay = on_the_ladder(step.max(asked.min(LONGEST_AFTER)));
                let most = delay.mul_f64(policy.jitter).min(ladder::LONGEST - delay);
                let jitter = Duration::from_millis(random.random_range(0..=most.as_millis() as u64));
                Verdict::Retry { delay, jitter }
            }
        },
    };
    match (verdict.wait(), policy.give_up_after) {
        (Some(wait), Some(limit)) if age.saturating_add(wait) > limit => Verdict::Park(Reason::Exhausted),
        _ => verdict,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use rand::{SeedableRng, rngs::StdRng};

    fn millis() -> impl Strategy<Value = Duration> {
        prop_oneof![0u64..1000, 0u64..3_000_000_000, any::<u64>()].prop_map(Duration::from_millis)
    }

    fn verdict(failure: Failure, attempt: u32, age: Duration, policy: &Policy, seed: u64) -> Verdict {
        decide(&Outcome::Failed(failure), attempt, age, policy, &mut StdRng::seed_from_u64(seed))
    }

    #[test]
    fn the_default_is_four_attempts() {
        let minutes = [1, 2, 3, 4].map(|attempt| Policy::default().step_after(attempt).map(|d| d.as_secs() / 60));
        assert_eq!(minutes, [Some(1), Some(5), Some(15), None]);
    }

    #[test]
    fn doubling_ends_after_ten_attempts_unless_an_age_ends_it() {
        let backoff = Backoff::exponential(Duration::from_secs(1), Duration::from_hours(1));
        let goes_on = |attempt, give_up_after| {
            Policy { backoff: backoff.clone(), give_up_after, jitter: 0.0 }.step_after(attempt).is_some()
        };
        assert_eq!([goes_on(9, None), goes_on(10, None), goes_on(10_000, Some(Duration::MAX))], [true, false, true]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_retry_is_never_early_never_at_once_and_never_past_the_last_attempt(
            step in millis(), after in millis(), share in 0.0..10.0, attempt in 1u32..20_000, seed: u64,
        ) {
            let policy = Policy { backoff: Backoff::steps([step]).attempts(10_000), jitter: share, give_up_after: None };
            match verdict(Failure::retryable("x").after(after), attempt, Duration::MAX, &policy, seed) {
                Verdict::Retry { delay, jitter } => {
                    prop_assert!(attempt < 10_000);
                    prop_assert!(delay >= step.min(ladder::LONGEST) && delay >= after.min(LONGEST_AFTER));
                    prop_assert!(delay >= ladder::SHORTEST && delay + jitter <= ladder::LONGEST);
                    prop_assert!(jitter <= delay.mul_f64(share));
                }
                other => prop_assert!(other == Verdict::Park(Reason::Exhausted) && attempt >= 10_000),
            }
        }

        #[test]
        fn only_its_age_ends_a_job_that_is_deferred_or_meets_an_outage(
            wait in millis(), age in millis(), limit in millis(), attempt: u32, outage: bool,
        ) {
            let failure = if outage { Failure::unavailable("x").after(wait) } else { Failure::defer(wait) };
            let Verdict::Defer(delay) = verdict(failure.clone(), attempt, age, &Policy::default(), 0) else {
                return Err(TestCaseError::fail("an attempt was spent"));
            };
            let bounded = Policy { give_up_after: Some(limit), ..Policy::default() };
            let expected = if age + delay > limit { Verdict::Park(Reason::Exhausted) } else { Verdict::Defer(delay) };
            prop_assert_eq!(verdict(failure, attempt, age, &bounded, 0), expected);
        }
    }
}
