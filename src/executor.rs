//! One job, or one batch, from bytes to verdict. It knows no AMQP, so the test kit runs it too.

use crate::{
    Attempt, Failure, FailureKind, Few, Verdict,
    decide::{Outcome, decide},
    handler::{Call, Handled},
    message::Delivery,
    panics,
    queue::Settings,
    schedule::{LaneId, Signal},
    span,
};
use jiff::Timestamp;
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::Instant;
use tracing::Instrument;

pub(crate) struct Executor {
    pub settings: Settings,
    /// The application's version, for the history.
    pub version: Option<String>,
    call: Call,
    retryable_in_a_row: AtomicU32,
}

/// What became of one run of one job.
#[derive(Debug)]
pub(crate) struct Report {
    pub verdict: Verdict,
    pub duration: Duration,
    pub signal: Signal,
    /// The entry for the job's history, unless it succeeded.
    pub attempt: Option<Box<Attempt>>,
    /// See [`Outcome::Withheld`].
    pub was_withheld: bool,
}

impl Executor {
    pub fn new(settings: Settings, call: Call) -> Self {
        Self { settings, version: None, call, retryable_in_a_row: AtomicU32::new(0) }
    }

    /// The key that limits this job's concurrency, if the queue has one and so does the job.
    pub fn lane(&self, delivery: &Delivery) -> Option<LaneId> {
        let key = self.settings.lane_key.as_ref()?.of(delivery, self.settings.inflate_limit).ok()?;
        Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(key))
    }

    /// Runs the jobs, and reports on each in order. `clock` tells the time of day.
    pub async fn execute(&self, jobs: &[Arc<Delivery>], clock: impl Fn() -> Timestamp) -> Few<Report> {
        let span = span::for_jobs(jobs);
        let started = Instant::now();
        let outcomes = async {
            match &self.settings.idempotency {
                None => self.handle(jobs).await,
                // Boxed, so that queues without it do not carry its size in every task.
                Some(idempotency) => {
                    let handle = |claimed: Vec<_>| async move { self.handle(&claimed).await };
                    Box::pin(idempotency.guard(jobs, self.settings.inflate_limit, handle)).await
                }
            }
        };
        let mut outcomes = outcomes.instrument(span.clone()).await;
        self.notice_outage(&mut outcomes);
        let duration = started.elapsed();
        let reports: Few<_> =
            std::iter::zip(jobs, outcomes).map(|(job, outcome)| self.report(job, outcome, duration, &clock)).collect();
        if let [Report { verdict, attempt, .. }] = reports.as_slice() {
            span::record(&span, *verdict, attempt.as_ref().map(|attempt| attempt.kind));
        }
        reports
    }

    async fn handle(&self, jobs: &[Arc<Delivery>]) -> Few<Outcome> {
        let outcome = |handled: Handled| handled.map_or_else(Outcome::Failed, |()| Outcome::Succeeded);
        let mut outcomes = Few::with_capacity(jobs.len());
        match &self.call {
            Call::One(call) => {
                for job in jobs {
                    outcomes.push(outcome(self.contain(async { call(job.clone()).await }).await));
                }
            }
            Call::Many(call) => {
                let mut groups = vec![jobs];
                while let Some(group) = groups.pop() {
                    match self.contain(async { call(group).await }).await {
                        Ok(results) => outcomes.extend(results.into_iter().map(outcome)),
                        // This would park them all, though one job is the likely cause.
                        Err(failure) if group.len() > 1 && failure.kind != FailureKind::Timeout => {
                            groups.extend(group.chunks(1).rev());
                        }
                        Err(failure) => outcomes.extend(group.iter().map(|_| Outcome::Failed(failure.clone()))),
                    }
                }
            }
        }
        outcomes
    }

    /// Turns a handler's timeout or panic into a failure like any other.
    async fn contain<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let timeout = self.settings.timeout;
        match panics::catch(async { tokio::time::timeout(timeout, call).await }).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => {
                let problem = format!("the handler passed its timeout of {}", humantime::format_duration(timeout));
                Err(Failure::new(FailureKind::Timeout, problem))
            }
            Err(panic) => Err(Failure::new(FailureKind::Panicked, panic)),
        }
    }

    pub fn report(
        &self,
        job: &Delivery,
        outcome: Outcome,
        duration: Duration,
        clock: impl Fn() -> Timestamp,
    ) -> Report {
        let number = job.evidence.attempt();
        let attempt = match &outcome {
            Outcome::Failed(failure) | Outcome::Withheld(failure) => {
                Some(Box::new(Attempt::new(number, clock(), failure, duration, self.version.clone())))
            }
            Outcome::Succeeded | Outcome::AlreadyDone => None,
        };
        let age = attempt.as_ref().map(|attempt| job.evidence.age_at(attempt.time)).unwrap_or_default();
        let verdict = decide(&outcome, number, age, &self.settings.policy, &mut rand::rng());
        let was_withheld = matches!(outcome, Outcome::Withheld(_));
        Report { verdict, duration, signal: Signal::from(&outcome), attempt, was_withheld }
    }

    /// With `pause_after`, a long enough run of calls that failed as retryable is an outage.
    fn notice_outage(&self, outcomes: &mut [Outcome]) {
        let Some(limit) = self.settings.pause_after else { return };
        let (mut retryable, mut answered) = (Vec::new(), false);
        for outcome in outcomes {
            match outcome {
                Outcome::Failed(Failure { is_of_this_job: true, .. }) => {}
                Outcome::Failed(Failure { kind: kind @ (FailureKind::Retryable | FailureKind::Timeout), .. }) => {
                    retryable.push(kind);
                }
                Outcome::Succeeded | Outcome::Failed(Failure { kind: FailureKind::Permanent, .. }) => answered = true,
                _ => {}
            }
        }
        if answered {
            self.retryable_in_a_row.store(0, Relaxed);
        } else if !retryable.is_empty() && self.retryable_in_a_row.fetch_add(1, Relaxed) >= limit - 1 {
            retryable.into_iter().for_each(|kind| *kind = FailureKind::Unavailable);
        }
    }
}
