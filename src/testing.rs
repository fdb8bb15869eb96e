//! Runs a worker's handlers with no broker and no waiting.
//!
//! Jobs go through the same scheduler, executor and headers as in production. Backoffs, deferrals,
//! rates and outage pauses pass on a clock of the kit's own.
//!
//! ```
//! use warrener::{Failure, Job, Message, Queue, Reason, Verdict, Worker, testing::TestKit};
//!
//! async fn send(_: Message<String>) -> Result<(), Failure> {
//!     Err(Failure::retryable("the mail server is busy"))
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), warrener::Error> {
//! let mut kit = TestKit::new(Worker::new("shop").consume(Queue::new("emails"), send))?;
//! let trail = kit.run("emails", Job::json(&"jo@example.com")?).await;
//!
//! assert_eq!(trail.events.len(), 4);
//! assert_eq!(trail.last(), Some(Verdict::Park(Reason::Exhausted)));
//! # Ok(()) }
//! ```
//!
//! A handler's own sleeps, its timeout and idempotency leases use Tokio's clock. To skip those too, write
//! `#[tokio::test(start_paused = true)]`. The two clocks are apart: a handler's time does not count towards
//! `give_up_after`, and a skipped wait does not age a key in the store.

use crate::{
    Destination, Error, Event, Job, Verdict, Worker,
    dead_letters::DeadLetter,
    evidence::Evidence,
    executor::{Executor, Report},
    message::Delivery,
    outgoing::Copies,
    schedule::{Next, Scheduler},
    topology::{Names, QueueLayout, topic},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};
use tokio::time::Instant;

/// A job that is deferred for ever must not hang a test.
const MOST_RUNS: usize = 10_000;

/// A worker with its broker taken away.
pub struct TestKit {
    worker: Worker,
    names: Names,
}

/// What happened to one job.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Trail {
    /// Each run in order, with its verdict and its failure.
    pub events: Vec<Event>,
    /// The job as it would rest in the DLQ, if it was parked.
    pub dead_letter: Option<DeadLetter>,
    /// The time from its publishing to its last verdict, on the kit's clock.
    pub elapsed: Duration,
}

impl Trail {
    /// The verdicts in order.
    pub fn verdicts(&self) -> Vec<Verdict> {
        self.events.iter().map(|event| event.verdict).collect()
    }

    /// The last verdict.
    pub fn last(&self) -> Option<Verdict> {
        self.events.last().map(|event| event.verdict)
    }
}

impl TestKit {
    /// Takes the worker as production builds it.
    ///
    /// # Errors
    /// If a setting is wrong, just as at a real start.
    pub fn new<S>(worker: Worker<S>) -> Result<Self, Error> {
        let mut worker = worker.state(());
        let names = worker.setup.prepare()?.names;
        Ok(Self { worker, names })
    }

    /// Publishes the job, and runs it until it is acked or parked, or has run 10,000 times. It gets no `message_id`
    /// unless you set one.
    ///
    /// # Panics
    /// Unless exactly one of the worker's queues would get it. [`Destination::queue`] picks one.
    pub async fn run(&mut self, to: impl Into<Destination>, job: Job) -> Trail {
        self.run_all(to, [job]).await.pop().unwrap_or_default()
    }

    /// Publishes the jobs together, so that they meet in limits and batches, and gives each one's trail.
    ///
    /// # Panics
    /// As [`run`](Self::run) does.
    pub async fn run_all(&mut self, to: impl Into<Destination>, jobs: impl IntoIterator<Item = Job>) -> Vec<Trail> {
        let (to, setup) = (to.into(), &mut self.worker.setup);
        let receivers: Vec<_> =
            setup.executors.iter().filter(|executor| receives(&executor.settings.layout, &to)).collect();
        let [executor] = receivers[..] else {
            panic!("{} of the worker's queues would get a job for {to:?}; expected one", receivers.len())
        };

        let mut world = World::new(executor, self.names.clone());
        let evidence = Evidence::fresh(
            executor.settings.layout.name.as_str().into(),
            self.names.exchange.clone().unwrap_or_default(),
            to.routing_key,
        );
        for job in jobs {
            world.away.insert(
                (world.now() + to.delay, world.trails.len()),
                Delivery::new(evidence.clone().read(job), Arc::default()),
            );
            world.trails.push(Trail::default());
        }
        world.run(|event| setup.observers.iter_mut().for_each(|observe| observe(event))).await
    }
}

impl fmt::Debug for TestKit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestKit").field(&self.worker).finish()
    }
}

fn receives(queue: &QueueLayout, to: &Destination) -> bool {
    let bound = || {
        queue.name == to.routing_key
            || queue.bindings.iter().any(|(_, pattern)| topic::matches(pattern, &to.routing_key))
    };
    to.queue.as_ref().map_or_else(bound, |name| *name == queue.name)
}

/// Stands in for the broker and the clock. A job is known by its position.
struct World<'a> {
    executor: &'a Executor,
    copies: Copies,
    scheduler: Scheduler<(usize, Arc<Delivery>)>,
    /// Jobs on the ladder, by when they are due.
    away: BTreeMap<(Instant, usize), Arc<Delivery>>,
    trails: Vec<Trail>,
    start: (Instant, Timestamp),
    /// Stands still while handlers run, so that a test's timings are exact.
    elapsed: Duration,
}

impl<'a> World<'a> {
    fn new(executor: &'a Executor, names: Names) -> Self {
        let settings = &executor.settings;
        Self {
            executor,
            copies: Copies { names, layout: settings.layout.clone() },
            scheduler: Scheduler::new(settings.limits.clone(), settings.prefetch()),
            away: BTreeMap::new(),
            trails: Vec::new(),
            start: (Instant::now(), Timestamp::now()),
            elapsed: Duration::ZERO,
        }
    }

    fn now(&self) -> Instant {
        self.start.0 + self.elapsed
    }

    async fn run(mut self, mut observe: impl FnMut(&Event)) -> Vec<Trail> {
        let (executor, mut calls) = (self.executor, FuturesUnordered::new());
        loop {
            let now = self.now();
            for ((_, position), delivery) in self.away.extract_if(..=(now, usize::MAX), |_, _| true) {
                let lane = executor.lane(&delivery);
                self.scheduler.push((position, delivery), lane, now);
            }
            let next_start = match self.scheduler.next(now) {
                Next::Wait(until) => until,
                Next::Start(jobs, ticket) => {
                    let time = self.start.1.checked_add(self.elapsed).unwrap_or(Timestamp::MAX);
                    let (positions, deliveries): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
                    calls.push(
                        async move { (executor.execute(&deliveries, || time).await, positions, deliveries, ticket) },
                    );
                    continue;
                }
            };
            if let Some((reports, positions, deliveries, ticket)) = calls.next().await {
                self.scheduler.finish(ticket, reports.iter().map(|report| report.signal), now);
                for ((position, delivery), report) in positions.into_iter().zip(deliveries).zip(reports) {
                    let event = Event::new(&delivery, &report);
                    observe(&event);
                    self.trails[position].events.push(event);
                    self.carry_out(position, &delivery, &report);
                }
            } else if let Some(next) = self.away.keys().next().map(|(due, _)| *due).into_iter().chain(next_start).min()
            {
                self.elapsed = next - self.start.0;
            } else {
                return self.trails;
            }
        }
    }

    fn carry_out(&mut self, position: usize, delivery: &Delivery, report: &Report) {
        let (now, trail) = (self.now(), &mut self.trails[position]);
        trail.elapsed = self.elapsed;
        let Some(copy) = self.copies.for_report(delivery, report, 0) else { return };
        let arrived = Evidence::fresh(delivery.evidence.queue.clone(), copy.exchange, copy.routing_key);
        match report.verdict.wait() {
            None => trail.dead_letter = Some(DeadLetter::read(arrived, copy.job)),
            Some(_) if trail.events.len() >= MOST_RUNS => {}
            Some(wait) => {
                _ = self.away.insert((now + wait, position), Delivery::new(arrived.read(copy.job), Arc::default()))
            }
        }
    }
}
