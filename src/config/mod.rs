//! Settings from a TOML file, so that operators can change them without a rebuild.
//!
//! ```no_run
//! # use warrener::{Failure, Message, config::Config};
//! # async fn send(_: Message<String>) -> Result<(), Failure> { Ok(()) }
//! # async fn example() -> Result<std::process::ExitCode, warrener::Error> {
//! let config = Config::load("shop.toml")?;
//! Ok(config.worker().consume(config.queue("emails")?, send).run().await)
//! # }
//! ```
//!
//! The keys are named as the builder methods of [`Worker`], [`Queue`] and [`Broker`] are.

mod place;
mod queue;
mod section;

use crate::{Broker, Error, ErrorKind, Queue, Topology, Worker, error::Result, worker::Options};
use section::{Item, Scalar, Section};
use std::{
    fmt,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

const LARGEST_FILE: u64 = 1 << 20;

/// A TOML file that has been read and checked.
#[derive(Clone)]
pub struct Config {
    options: Options,
    queues: Vec<QueueConfig>,
    topology: Topology,
    file: String,
    text: String,
}

/// One queue of a [`Config`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct QueueConfig {
    /// Its settings.
    pub queue: Queue,
    /// Its handler, for `warrener run`. A Rust worker brings its own.
    pub handler: Option<ExternalHandler>,
}

/// A handler outside the process.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExternalHandler {
    /// What to call.
    pub target: Target,
    /// Further statuses or exit codes that are retryable.
    pub retry_on: Vec<u16>,
}

/// What an [`ExternalHandler`] calls.
#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    /// The URL that bodies are posted to.
    Http(String),
    /// A program and its arguments.
    Command(Vec<String>),
}

impl Config {
    /// Reads the file, which may be UTF-8 or, with a byte order mark, UTF-16. `${NAME}` in a text reads the environment.
    ///
    /// # Errors
    /// If the file cannot be read, is over 1 MiB or has a mistake. The error shows the line and the likely fix.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (file, mut bytes) = (path.as_ref().display().to_string(), Vec::new());
        let unreadable = |problem: &dyn fmt::Display| Error::new(ErrorKind::Setting, problem).during(&file);
        std::fs::File::open(&path)
            .and_then(|open| open.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(&error))?;
        match encoding_rs::UTF_8.decode(&bytes) {
            _ if bytes.len() as u64 > LARGEST_FILE => Err(unreadable(&"the file is over 1 MiB; is it the right one?")),
            (_, _, true) => Err(unreadable(&"the file is not UTF-8; save it as UTF-8")),
            (text, _, false) => Self::parse(file, text.into_owned()),
        }
    }

    fn parse(file: String, text: String) -> Result<Self> {
        let table = text.parse().map_err(|error: toml::de::Error| {
            place::show(
                Error::new(ErrorKind::Setting, error.message()),
                &file,
                &text,
                error.span().map(|span| span.start),
            )
        })?;
        let read = read(Section::root(table)).and_then(|(options, queues)| {
            let topology = options.check(queues.iter().map(|queue| &queue.queue.settings))?;
            Ok((options, queues, topology))
        });
        let (options, queues, topology) = read.map_err(|error| place::show(error, &file, &text, None))?;
        Ok(Self { options, queues, topology, file, text })
    }

    /// A worker with the file's general settings, and no queues yet.
    pub fn worker(&self) -> Worker {
        Worker::with_options(self.options.clone())
    }

    /// The settings of one queue.
    ///
    /// # Errors
    /// If the file has no such queue.
    pub fn queue(&self, name: &str) -> Result<Queue> {
        let found = self.queues.iter().find(|config| config.queue.name() == name);
        found
            .map(|config| config.queue.clone())
            .ok_or_else(|| self.error("queues", format_args!("there is no [queues.{name:?}]; add it")))
    }

    /// Every queue in the file.
    pub fn queues(&self) -> &[QueueConfig] {
        &self.queues
    }

    /// The broker, for a [`Publisher`](crate::Publisher) or a [`Dlq`](crate::dead_letters::Dlq).
    pub fn broker(&self) -> Broker {
        self.options.broker.clone()
    }

    /// What the file's queues need in the broker.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Whether a worker declares the topology itself.
    pub fn declares(&self) -> bool {
        self.options.declare
    }

    /// An error about a setting, such as `queues.emails.http`, shown with its line like the file's others.
    pub fn error(&self, setting: &str, problem: impl fmt::Display) -> Error {
        place::show(Error::in_setting(setting, problem), &self.file, &self.text, None)
    }
}

/// Reads a time as the file does, such as `500ms`, `30s`, `5m`, `12h` or `3d`.
///
/// # Errors
/// If it has no unit, or the unit `M`, which could mean minutes or months.
pub fn parse_duration(text: &str) -> Result<Duration> {
    Duration::parse(text).ok_or_else(|| Error::new(ErrorKind::Invalid, format_args!("expected {}", Duration::EXPECTED)))
}

fn read(mut root: Section) -> Result<(Options, Vec<QueueConfig>)> {
    let app = root.get::<String>("app")?;
    let mut worker = Worker::new(app.clone().unwrap_or_default());
    worker = match root.item("exchange") {
        Some(item) if item.value.as_bool() == Some(false) => worker.without_exchange(),
        Some(item) if item.value.is_bool() => {
            return Err(item.error("expected a name, or false to leave the main exchange out"));
        }
        Some(item) => worker.exchange(item.scalar::<String>()?),
        None => worker,
    };
    worker = root.apply("declare", worker, Worker::declare)?;
    worker = root.apply("grace", worker, Worker::grace)?;
    worker = root.apply("version", worker, |worker, version: String| worker.version(version))?;
    let mut options = worker.setup.options;
    options.monitor = root.get("monitor")?;
    options.broker = root.item("broker").map(broker).transpose()?.unwrap_or_default();
    let queues = root.item("queues");
    root.finish()?;
    root.required("app", app)?;
    let queues = queues.map(|item| item.section("[queues.emails]")).transpose()?.into_iter().flat_map(Section::entries);
    Ok((options, queues.map(|(name, item)| queue::read(name, item)).collect::<Result<_>>()?))
}

fn broker(item: Item) -> Result<Broker> {
    let mut table = item.section(r#"{ url = "${AMQP_URL}" }"#)?;
    let mut broker = table.apply("url", Broker::from_env(), |broker, url: String| broker.url(url))?;
    broker = table.apply("username", broker, |broker, name: String| broker.username(name))?;
    broker = table.apply("password", broker, |broker, password: String| broker.password(password))?;
    broker = table.apply("password_file", broker, |broker, path: PathBuf| broker.password_file(path))?;
    broker = table.apply("ca_file", broker, |broker, path: PathBuf| broker.ca_file(path))?;
    broker = table.apply("connection_name", broker, |broker, name: String| broker.connection_name(name))?;
    let (certificate, key) = (table.get::<PathBuf>("cert_file")?, table.get::<PathBuf>("key_file")?);
    table.finish()?;
    if certificate.is_some() || key.is_some() {
        broker = broker.client_certificate(table.required("cert_file", certificate)?, table.required("key_file", key)?);
    }
    Ok(broker)
}

/// Leaves out the file's text, which may hold a password.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("file", &self.file).field("queues", &self.queues).finish_non_exhaustive()
    }
}

/// Leaves out the URL and the arguments, which may hold a token.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Http(_)) { "Http(..)" } else { "Command(..)" })
    }
}
