//! Keeps the connections open and the topology in place. One set-up serves the start and every repair.

use super::{metrics::ConnectionMetrics, running::Shared};
use crate::{
    Error, ErrorKind,
    amqp::{Admin, Connection, Connector},
    error::Result,
};
use std::{collections::HashSet, sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A deleted exchange or binding can go unnoticed, so the topology is declared again this often.
const REDECLARE_EVERY: Duration = Duration::from_mins(1);

/// The result of one set-up.
#[derive(Debug, Clone)]
pub(super) struct Session {
    /// Counts set-ups, so that a task can wait for one after the one that failed it.
    pub number: u64,
    pub connection: Connection,
}

/// How the other tasks get the connection, and ask for a repair.
#[derive(Debug, Default)]
pub(super) struct Link {
    session: watch::Sender<Option<Session>>,
    repair: Notify,
}

impl Link {
    pub fn current(&self) -> Option<Session> {
        self.session.borrow().clone().filter(|session| session.connection.is_open())
    }

    /// How many set-ups have finished.
    pub fn sessions(&self) -> u64 {
        self.session.borrow().as_ref().map_or(0, |session| session.number)
    }

    /// Waits for an open connection.
    pub async fn connected(&self) -> Connection {
        let mut sessions = self.session.subscribe();
        loop {
            if let Some(session) = self.current() {
                return session.connection;
            }
            _ = sessions.changed().await;
        }
    }

    pub fn ask_for_repair(&self) {
        self.repair.notify_one();
    }
}

/// Growing pauses with jitter, so that workers which failed together do not return together.
#[derive(Debug)]
pub(super) struct Pauses(Duration);

impl Pauses {
    pub fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    pub async fn wait(&mut self) {
        sleep(self.0.mul_f64(rand::random_range(0.5..1.0))).await;
        self.0 = (self.0 * 2).min(LONGEST_PAUSE);
    }
}

/// What waiting cannot mend, if it is so from the start.
pub(super) fn is_fatal_at_start(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Denied | ErrorKind::Mismatch | ErrorKind::Setting)
}

pub(super) async fn supervise(shared: Arc<Shared>, connector: Connector, declare: bool) {
    let (metrics, pauses) = (ConnectionMetrics::new(), Pauses::new());
    let mut supervisor =
        Supervisor { shared, connector, declare, metrics, pauses, up_since: None, causes: HashSet::new() };
    loop {
        let cause = match supervisor.connector.connect().await {
            Ok(connection) => supervisor.look_after(&connection).await,
            Err(cause) => cause,
        };
        if supervisor.is_fatal(&cause) {
            return supervisor.shared.shutdown.fail(cause);
        }
        supervisor.down(&cause);
        supervisor.pauses.wait().await;
    }
}

struct Supervisor {
    shared: Arc<Shared>,
    connector: Connector,
    declare: bool,
    metrics: ConnectionMetrics,
    pauses: Pauses,
    /// The last set-up, unless something has failed since.
    up_since: Option<Instant>,
    /// Those logged in this outage.
    causes: HashSet<String>,
}

impl Supervisor {
    /// Sets up, and again for each repair, for as long as the connection lasts. Gives the cause of its end.
    async fn look_after(&mut self, connection: &Connection) -> Error {
        loop {
            match self.set_up(connection).await {
                Ok(()) => self.up(connection),
                Err(cause) if self.is_fatal(&cause) || !connection.is_open() => return cause,
                Err(cause) => self.down(&cause),
            }
            tokio::select! {
                cause = connection.lost() => return cause,
                () = self.until_set_up_is_due() => {}
            }
        }
    }

    async fn set_up(&self, connection: &Connection) -> Result<()> {
        // Later it connects again by itself, and an alarm that blocks it must not hold up a repair.
        if self.shared.link.sessions() == 0 {
            self.shared.outbox.connect().await?;
        }
        if self.declare {
            Admin::new(connection).declare(&self.shared.topology.plan).await?;
        }
        Ok(())
    }

    async fn until_set_up_is_due(&mut self) {
        if self.up_since.is_some() {
            _ = timeout(REDECLARE_EVERY, self.shared.link.repair.notified()).await;
            self.forgive_old_failures();
        }
        self.pauses.wait().await;
    }

    /// After a set-up that has lasted, the pauses start short again.
    fn forgive_old_failures(&mut self) {
        if self.up_since.is_some_and(|since| since.elapsed() > LONGEST_PAUSE) {
            self.pauses = Pauses::new();
        }
    }

    fn is_fatal(&self, cause: &Error) -> bool {
        self.shared.link.sessions() == 0 && is_fatal_at_start(cause)
    }

    /// With `down`, tells the log, the status and the metrics of each change, once.
    fn up(&mut self, connection: &Connection) {
        let Shared { link, handle, .. } = &*self.shared;
        let earlier = link.sessions();
        if self.up_since.replace(Instant::now()).is_none() {
            tracing::info!(broker = %self.connector.address, vhost = %self.connector.vhost, "connected");
            self.causes.clear();
            handle.set_connection_trouble(None);
            self.metrics.connected.set(1);
            self.metrics.reconnections.increment((earlier > 0).into());
        }
        link.session.send_replace(Some(Session { number: earlier + 1, connection: connection.clone() }));
        self.shared.wake_consumers();
    }

    fn down(&mut self, cause: &Error) {
        const MOST_CAUSES: usize = 8;
        self.forgive_old_failures();
        self.up_since = None;
        if self.causes.len() < MOST_CAUSES && self.causes.insert(cause.to_string()) {
            tracing::warn!("not connected, and will keep trying: {cause}");
        }
        self.shared.handle.set_connection_trouble(Some(cause.to_string()));
        self.metrics.connected.set(0);
    }
}
