//! The worker's side of the control exchange: it learns of pauses, answers questions, and tells of its load.
//!
//! Jobs need none of this. If the broker or the account lacks it, the worker says so once and runs on.

mod fates;
mod load;
mod report;

pub(super) use fates::tell_fates;
pub(super) use load::Load;
pub(super) use report::Survey;

use super::{
    depths::{Connections, connection},
    input::{Input, Mailbox},
};
use crate::{
    amqp::{Admin, Connection, Dispatcher, Inbox},
    client::fleet::{Listener, read_pauses, seems_unpaused},
    engine::Event,
    error::{Error, ErrorKind, Result},
    format::{
        Outgoing,
        control::{self, Notice, Pause, Question, WorkerReport},
        topology::{Topology, plan::Plan},
    },
};
use futures_util::future::poll_fn;
use serde::Serialize;
use std::{
    sync::{Arc, Mutex, MutexGuard, Once, PoisonError},
    time::Duration,
};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, sleep, sleep_until, timeout},
};

/// The stored pauses are read this often, in case the news of one was lost.
const READ_PAUSES_EVERY: Duration = Duration::from_secs(15);

/// One worker at a time can read them. The others try less and less often, which keeps a large fleet that starts
/// together from getting in its own way, and lets an operator's command go first.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

/// What may have been deleted is declared again this often, and what was refused is tried again.
const REDECLARE_EVERY: Duration = Duration::from_mins(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// While an alarm blocks publishing, further answers are dropped.
const MOST_UNSENT: usize = 16;

pub(super) struct Control {
    pub topology: Arc<Topology>,
    pub may_declare: bool,
    /// With no queues.
    pub identity: WorkerReport,
    pub load: Arc<Load>,
    pub mailbox: Mailbox,
}

/// What the parts of the task share.
struct Session {
    control: Control,
    unsent: mpsc::Sender<Outgoing>,
    /// The pauses that the engine has, and how often they have been announced.
    pauses: Mutex<(Vec<Pause>, u64)>,
    /// Notified when the listener is in place, or has failed. A pause from then on is announced.
    should_read_pauses: Notify,
    has_warned: Once,
}

impl Control {
    pub async fn run(self, mut connections: Connections, dispatcher: Dispatcher) {
        let (unsent, mut messages) = mpsc::channel(MOST_UNSENT);
        let session = Session {
            control: self,
            unsent,
            pauses: Mutex::default(),
            should_read_pauses: Notify::new(),
            has_warned: Once::new(),
        };
        let send = async {
            while let Some(message) = messages.recv().await {
                dispatcher.send([message].into()).await;
            }
        };
        let serve = async {
            while let Some(connection) = connection(&mut connections).await {
                tokio::select! {
                    _ = connection.lost() => {}
                    _ = connections.changed() => {}
                    _ = session.keep_listening(&connection) => {}
                    _ = session.keep_reading_pauses(&connection) => {}
                }
            }
        };
        tokio::join!(send, serve);
    }
}

impl Session {
    fn pauses(&self) -> MutexGuard<'_, (Vec<Pause>, u64)> {
        self.pauses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn keep_listening(&self, connection: &Connection) -> ! {
        let mut has_worked = false;
        loop {
            let Err(cause) = self.listen(connection, &mut has_worked).await;
            self.should_read_pauses.notify_one();
            let is_lacking = !std::mem::take(&mut has_worked) && self.is_lacking(&cause);
            sleep(if is_lacking { REDECLARE_EVERY } else { RETRY_AFTER }).await;
        }
    }

    /// Says whether the cause will last, and warns of it once if so.
    fn is_lacking(&self, cause: &Error) -> bool {
        let is_lasting = matches!(cause.kind(), ErrorKind::Denied | ErrorKind::Missing | ErrorKind::Mismatch);
        if is_lasting {
            self.has_warned.call_once(|| {
                tracing::warn!(
                    "running without {}, so `warrener pause`, `status`, `find` and `replay --wait` may not reach this \
                     worker. To add it, import the output of `warrener topology export` again, and grant what `warrener \
                     topology permissions` prints. The broker said: {cause}",
                    self.control.topology.names.control()
                );
            });
        }
        is_lasting
    }

    async fn listen(&self, connection: &Connection, has_worked: &mut bool) -> Result<!> {
        let (names, mut admin) = (&self.control.topology.names, Admin::new(connection));
        let plan = if self.control.may_declare { Plan::control(names) } else { Plan::default() };
        admin.declare(&plan).await?;
        let mut listener = Listener::for_worker(connection, names).await?;
        self.should_read_pauses.notify_one();
        let mut presence = Inbox::open(connection).await?;
        let hear = async {
            presence.subscribe(&names.workers(), 1).await?;
            *has_worked = true;
            let (mut tell_at, mut declare_at) = (Instant::now(), Instant::now() + REDECLARE_EVERY);
            loop {
                tokio::select! {
                    notice = listener.next() => self.hear(notice?).await,
                    stray = poll_fn(|cx| presence.poll_next(cx)) => presence.settle(stray?.tag),
                    () = sleep_until(tell_at) => {
                        let (notice, pause) = self.control.load.notice(&self.control.topology);
                        notice.inspect(|notice| self.send(control::TO_WORKERS, notice));
                        tell_at = Instant::now() + pause;
                    }
                    () = sleep_until(declare_at) => {
                        admin.declare(&plan).await?;
                        listener.bind_again(&mut admin).await?;
                        declare_at = Instant::now() + REDECLARE_EVERY;
                    }
                }
            }
        };
        let ended = hear.await;
        _ = tokio::join!(listener.close(), presence.close());
        ended
    }

    async fn hear(&self, notice: Notice) {
        match notice {
            Notice::Load { worker, held, valid_ms } => self.control.load.hear(worker, held, valid_ms),
            Notice::Question(Question { listener, pauses, wanted }) => {
                if let Some(pauses) = pauses {
                    self.pauses().1 += 1;
                    self.set_pauses(pauses);
                }
                let (reply, queues) = oneshot::channel();
                self.control.mailbox.send(Input::Survey(Box::new(Survey { wanted, reply })));
                if let Ok(listing) = queues.await
                    && let Ok(queues) = listing.await
                {
                    self.send(
                        &control::to_listener(listener),
                        &WorkerReport { queues, ..self.control.identity.clone() },
                    );
                }
            }
        }
    }

    fn send(&self, routing_key: &str, contents: &impl Serialize) {
        _ = self.unsent.try_send(control::message(&self.control.topology.names, routing_key, contents));
    }

    async fn keep_reading_pauses(&self, connection: &Connection) -> ! {
        self.should_read_pauses.notified().await;
        let (names, mut knows_of_none) = (&self.control.topology.names, false);
        let mut backoff = Duration::ZERO;
        loop {
            let announced = self.pauses().1;
            // Only a real read may lift a pause, or start the work on a new connection.
            let is_unchanged = knows_of_none && self.pauses().0.is_empty() && seems_unpaused(connection, names).await;
            let read = if is_unchanged { Ok(Vec::new()) } else { read_pauses(connection, names, Duration::ZERO).await };
            backoff = if read.is_ok() { Duration::ZERO } else { (backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF) };
            knows_of_none = read.as_ref().is_ok_and(Vec::is_empty);
            let pause = match read {
                // What was announced meanwhile is newer.
                Ok(_) if self.pauses().1 != announced => READ_PAUSES_EVERY,
                Ok(pauses) => {
                    self.set_pauses(pauses);
                    READ_PAUSES_EVERY
                }
                Err(cause) if self.is_lacking(&cause) => {
                    self.set_pauses(Vec::new());
                    REDECLARE_EVERY
                }
                Err(cause) => {
                    tracing::debug!("the pauses could not be read: {cause}");
                    backoff
                }
            };
            _ = timeout(pause.mul_f64(rand::random_range(0.5..1.0)), self.should_read_pauses.notified()).await;
        }
    }

    fn set_pauses(&self, pauses: Vec<Pause>) {
        let before = std::mem::replace(&mut self.pauses().0, pauses.clone());
        let is_ours = |pause: &&Pause| self.control.topology.queues.iter().any(|queue| queue.name == pause.queue);
        for pause in
            pauses.iter().filter(is_ours).filter(|it| !before.contains(it) && it.holds_at(jiff::Timestamp::now()))
        {
            let (queue, by, why, until) =
                (&pause.queue, &pause.by, &pause.why, pause.until.map(tracing::field::display));
            tracing::info!(queue, by, why, until, "told to pause");
        }
        self.control.mailbox.tell(Event::Pauses(pauses));
    }
}
