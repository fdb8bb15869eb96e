//! Makes room for suspects to run alone, in turns that neither starve them nor stall the queues.

use super::{consumer::Command, running::Shared};
use crate::{ErrorKind, amqp::Admin};
use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

/// How often to look for suspects that other workers left.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// How long a turn fetches suspects for, and how long it first waits for running handlers.
const TURN: Duration = Duration::from_secs(1);

/// While it is closed no ordinary job starts, in any of the worker's queues.
#[derive(Debug)]
pub(super) struct Gate {
    shut_since: Mutex<Option<Instant>>,
    has_opened: AtomicBool,
    /// Consumers that have a handler running or a copy unconfirmed.
    busy: AtomicUsize,
    quiet: Notify,
    new_suspect: Notify,
}

impl Gate {
    pub fn shut() -> Self {
        Self {
            shut_since: Mutex::new(Some(Instant::now())),
            has_opened: false.into(),
            busy: 0.into(),
            quiet: Notify::new(),
            new_suspect: Notify::new(),
        }
    }

    fn shut_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.shut_since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_open(&self) -> bool {
        self.shut_since().is_none()
    }

    /// Longer than a routine turn.
    pub fn is_shut_for_long(&self, now: Instant) -> bool {
        self.shut_since().is_some_and(|since| now > since + TURN * 4) && !self.is_quiet()
    }

    /// A worker subscribes only after its first turn, so that a suspect takes no bystanders down with it.
    pub fn has_opened(&self) -> bool {
        self.has_opened.load(SeqCst)
    }

    pub fn is_quiet(&self) -> bool {
        self.busy.load(SeqCst) == 0
    }

    /// A consumer calls this at each change.
    pub fn set_busy(&self, busy: bool) {
        if busy {
            self.busy.fetch_add(1, SeqCst);
        } else if self.busy.fetch_sub(1, SeqCst) == 1 {
            self.quiet.notify_waiters();
        }
    }

    pub fn announce_suspect(&self) {
        self.new_suspect.notify_one();
    }

    async fn await_quiet(&self) {
        while let became_quiet = self.quiet.notified()
            && !self.is_quiet()
        {
            became_quiet.await;
        }
    }
}

/// What a consumer did when asked to try a suspect.
#[derive(Debug, PartialEq)]
pub(super) enum Trial {
    NoneLeft,
    /// The queue is paused.
    NotNow,
    /// The queue's rate, or its outage, allows the next job at this time.
    NotBefore(Instant),
    /// The suspect was parked, or has had no death yet and may run in company.
    Routine,
    /// It runs, and nothing else may until it ends.
    Alone,
    /// Other handlers are still running, and it must run alone or there is no room.
    NeedsQuiet,
}

pub(super) async fn try_suspects(shared: Arc<Shared>) {
    let gate = &shared.gate;
    let (mut patience, mut announced) = (TURN, true);
    // A queue with a slow rate, or in an outage, has its turn just before its next job may start. Until then the others run.
    let mut turn_is_due = vec![Instant::now(); shared.consumers.len()];
    loop {
        let mut queues = queues_with_suspects(&shared, announced).await;
        let started = Instant::now();
        queues.retain(|&queue| {
            turn_is_due[queue] <= started && !shared.handle.is_paused(&shared.topology.queues[queue].name)
        });
        let mut trials = Vec::new();
        if !queues.is_empty() {
            gate.shut_since().get_or_insert(started);
            _ = timeout(patience, gate.await_quiet()).await;
        }
        for queue in queues {
            match take_turn(&shared, queue).await {
                Trial::NotBefore(time) => turn_is_due[queue] = time - TURN,
                trial => trials.push(trial),
            }
        }
        gate.has_opened.store(true, SeqCst);
        if gate.shut_since().take().is_some() {
            shared.wake_consumers();
        }

        // Behind long jobs the wait doubles until it outlasts them, and the queues get four times as long in between.
        let starved = trials.contains(&Trial::NeedsQuiet);
        let next_due = turn_is_due.iter().copied().filter(|&time| time > started).min();
        sleep(if starved { patience * 4 } else { started.elapsed().min(TURN) }).await;
        if starved {
            patience = patience.saturating_mul(2).min(Duration::from_hours(24));
        } else if next_due.is_none() {
            patience = TURN;
        }
        let unfinished = trials.iter().any(|trial| !matches!(trial, Trial::NoneLeft | Trial::NotNow));
        let next_look = next_due.into_iter().fold(Instant::now() + LOOK_EVERY, Instant::min);
        announced =
            unfinished || timeout_at(next_look, gate.new_suspect.notified()).await.is_ok() || next_due.is_some();
    }
}

/// Counting is harmless, where fetching a suspect in company is not.
async fn queues_with_suspects(shared: &Shared, announced: bool) -> Vec<usize> {
    let mut admin = Admin::new(&shared.link.connected().await);
    let mut found = Vec::new();
    for (index, queue) in shared.topology.queues.iter().enumerate() {
        let has_some = match admin.depth(&queue.suspects()).await {
            Ok(depth) => depth.ready > 0,
            // Some brokers let only those count who may configure.
            Err(error) if error.kind() == ErrorKind::Denied => announced || shared.gate.is_quiet(),
            Err(_) => false,
        };
        found.extend(has_some.then_some(index));
    }
    found
}

/// Tries one queue's suspects, one at a time, and gives the last result.
async fn take_turn(shared: &Shared, queue: usize) -> Trial {
    let end = Instant::now() + TURN;
    loop {
        let (reply, trial) = oneshot::channel();
        _ = shared.consumers[queue].send(Command::TrySuspect(reply));
        let trial = trial.await.unwrap_or(Trial::NotNow);
        match trial {
            Trial::Alone => shared.gate.await_quiet().await,
            Trial::Routine => _ = timeout(TURN, shared.gate.await_quiet()).await,
            Trial::NotBefore(time) if time <= Instant::now() + TURN => {
                sleep_until(time).await;
                continue;
            }
            Trial::NoneLeft | Trial::NotNow | Trial::NotBefore(_) | Trial::NeedsQuiet => return trial,
        }
        if Instant::now() >= end {
            return trial;
        }
    }
}
