//! One queue's task on the I/O thread. It takes deliveries, starts handlers and settles their verdicts.
//!
//! A job's path reads top to bottom in `jobs.rs`. All state is this task's own, so nothing is locked.

mod calls;
mod jobs;
mod pending;
mod state;
mod subscription;

use super::{
    QueueState,
    copier::Copied,
    crash_guard::{CrashGuard, DEATHS_TO_SUSPECT},
    failure_log::FailureLog,
    metrics::QueueMetrics,
    running::{HAND_BACK_DEADLINE, Shared},
    solitude::Trial,
};
use crate::{
    Error, Few,
    amqp::Received,
    error::Result,
    executor::{Executor, Report},
    message::Delivery,
    outgoing::Copies,
    schedule::Scheduler,
};
use calls::Calls;
use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};
use subscription::Channel;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, Sleep},
};

/// How often a consumer with nothing to do looks at its channel and reports its state.
const TICK: Duration = Duration::from_secs(1);

/// The most deliveries, and the most commands, that one turn takes.
const PER_TURN: usize = 512;
const LONG_TURN: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) enum Command {
    /// A call of the handler has ended. With no reports, it never ran.
    Finished {
        runner: usize,
        reports: Few<Report>,
    },
    Copied(Copied),
    TrySuspect(oneshot::Sender<Trial>),
    /// Something that the consumer depends on has changed.
    Wake,
}

/// A delivery that is not settled yet.
#[derive(Debug, Clone)]
struct Held {
    delivery: Arc<Delivery>,
    tag: u64,
    source: Source,
    /// The deaths that it has been present at. A suspect counts from when it became one.
    deaths: u32,
}

impl Held {
    /// Its deaths as the work queue counts them, for a copy that returns there.
    fn all_deaths(&self) -> u32 {
        if self.source == Source::Suspects { DEATHS_TO_SUSPECT + self.deaths } else { self.deaths }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Source {
    /// The work queue, with no death or return to its name.
    Fresh,
    /// The work queue, where it has been before.
    Returned,
    Suspects,
}

pub(super) struct Consumer {
    shared: Arc<Shared>,
    queue: Arc<str>,
    mailbox: mpsc::UnboundedSender<Command>,
    executor: Arc<Executor>,
    copies: Copies,
    scheduler: Scheduler<Held>,
    calls: Calls,
    crash_guard: CrashGuard,
    channel: Option<Channel>,
    channels_opened: u64,
    /// The last set-up that this consumer failed on, and why. It waits for a later one.
    failed: Option<(u64, Error)>,
    has_subscribed: bool,
    paused: bool,
    panics_in_a_row: u32,
    was_busy: bool,
    state: QueueState,
    next_tick: Instant,
    metrics: QueueMetrics,
    failure_log: FailureLog,
}

impl Consumer {
    pub fn new(shared: Arc<Shared>, executor: Executor, index: usize) -> Self {
        let executor = Arc::new(executor);
        let settings = &executor.settings;
        let queue: Arc<str> = settings.layout.name.as_str().into();
        let mailbox = shared.consumers[index].clone();
        shared.handle.attach(&queue, mailbox.clone());
        Self {
            copies: Copies { names: shared.topology.names.clone(), layout: settings.layout.clone() },
            scheduler: Scheduler::new(settings.limits.clone(), settings.prefetch()),
            calls: Calls::new(shared.handlers.clone(), executor.clone(), mailbox.clone()),
            crash_guard: CrashGuard::default(),
            channel: None,
            channels_opened: 0,
            failed: None,
            has_subscribed: false,
            paused: shared.handle.is_paused(&queue),
            panics_in_a_row: 0,
            was_busy: false,
            state: QueueState::Connecting,
            next_tick: Instant::now(),
            metrics: QueueMetrics::new(&queue),
            failure_log: FailureLog::new(queue.clone()),
            executor,
            mailbox,
            queue,
            shared,
        }
    }

    /// Each turn takes whatever has come in, and answers it with as few frames as it can.
    pub async fn run(mut self, mut mailbox: mpsc::UnboundedReceiver<Command>) {
        let (mut commands, mut deliveries) = (Vec::new(), Vec::new());
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut idle_since = None;
        loop {
            poll_fn(|cx| self.poll_inputs(cx, &mut mailbox, &mut commands, &mut deliveries, timer.as_mut())).await;
            // lapin's thread wakes this one at its first delivery. Under load, letting it parse the rest
            // first saves a switch of threads for each few jobs.
            if self.channel.as_ref().is_some_and(|channel| channel.inbox.expects_more_than(deliveries.len())) {
                std::thread::yield_now();
                poll_fn(|cx| self.poll_inputs(cx, &mut mailbox, &mut commands, &mut deliveries, timer.as_mut())).await;
            }
            let now = Instant::now();
            for delivery in deliveries.drain(..) {
                match delivery {
                    Ok(received) => self.receive(received, now),
                    Err(cause) => self.fail(cause),
                }
                // Reading a key can mean inflating a large body, and heartbeats share this thread.
                if self.executor.settings.lane_key.is_some() && now.elapsed() > LONG_TURN {
                    tokio::task::yield_now().await;
                }
            }
            for command in commands.drain(..) {
                self.obey(command, now).await;
            }
            let stopping = self.shared.shutdown.begun.is_cancelled();
            self.align_subscription(stopping, now).await;
            if stopping && self.shared.shutdown.grace_over.is_cancelled() {
                self.abandon_calls();
            }
            let next_start = if stopping { None } else { self.start_jobs(now) };
            // Copies get a short time only, so that an alarm does not cost the whole grace.
            let is_idle = stopping && self.calls.is_empty();
            let is_overdue = is_idle && now > *idle_since.get_or_insert(now) + HAND_BACK_DEADLINE / 2;
            // Asked twice, since securing the acks can add a copy.
            let is_done = |this: &Self| is_overdue || (stopping && !this.is_busy());
            if is_done(&self) {
                self.secure_acks(now).await;
            }
            if !is_overdue {
                self.send_copies();
            }
            let next_ack = self.channel.as_mut().and_then(|channel| channel.inbox.flush_if_due(now));
            self.report_state(stopping, now);
            if is_done(&self) {
                break;
            }
            let wake_at = next_start.into_iter().chain(next_ack).fold(self.next_tick, Instant::min);
            if timer.deadline() != wake_at {
                timer.as_mut().reset(wake_at);
            }
        }
        self.failure_log.summarise();
        self.close_channel().await;
    }

    fn poll_inputs(
        &mut self,
        cx: &mut Context<'_>,
        mailbox: &mut mpsc::UnboundedReceiver<Command>,
        commands: &mut Vec<Command>,
        deliveries: &mut Vec<Result<Received>>,
        timer: Pin<&mut Sleep>,
    ) -> Poll<()> {
        _ = mailbox.poll_recv_many(cx, commands, PER_TURN);
        while deliveries.len() < PER_TURN
            && let Some(channel) = &mut self.channel
            && let Poll::Ready(delivery) = channel.inbox.poll_next(cx)
        {
            deliveries.push(delivery);
        }
        if commands.is_empty() && deliveries.is_empty() { timer.poll(cx) } else { Poll::Ready(()) }
    }

    async fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Finished { runner, reports } => self.finish(runner, &reports, now),
            Command::Copied(copied) => self.settle_copied(&copied, now),
            Command::TrySuspect(reply) => {
                let trial = self.try_suspect(now).await;
                self.report_busy();
                _ = reply.send(trial);
            }
            Command::Wake => self.paused = self.shared.handle.is_paused(&self.queue),
        }
    }
}
