//! The nodes, the workers and the proxies between them.

use crate::{
    Args,
    jobs::{CONCURRENCY, FATAL, Lane, Planned, Producer},
};
use futures_util::future::join_all;
use reqwest::Method;
use sqlx::PgPool;
use std::{
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};
use tokio::time::sleep;
use warrener::Publisher;
use warrener_tests::{
    app::App,
    built, database, ledger, millis,
    node::Node,
    process::{Process, Signal, run_words},
    proxy::Proxy,
    repository, service,
};

const WORKERS: usize = 3;

pub struct World {
    pub app: App,
    pub nodes: Vec<Node>,
    pub lanes: &'static [Lane],
    /// For each worker, a proxy to each node.
    pub proxies: Vec<Vec<Proxy>>,
    pub stores: [Proxy; 2],
    pub workers: Vec<Process>,
    python: Option<Process>,
    pub commands: Vec<Process>,
    database: PgPool,
    /// For the Rust workers, and for `warrener run`.
    configs: [String; 2],
    /// Where an older release's programs are, and how many workers still run them.
    old: Option<(PathBuf, usize)>,
    /// Whether the definitions are imported, and are not yet this release's.
    awaits_definitions: bool,
}

impl World {
    pub async fn start(args: &Args) -> Self {
        let nodes = if args.cluster { Node::cluster("chaos").await } else { vec![Node::named("chaos")] };
        nodes[0].up().await;
        let (app, (database, postgres)) = (App::on(&nodes[0].url()).await, database().await);
        warrener::outbox::create_table(&database).await.unwrap();
        let (stores, is_upgrade) =
            ([Proxy::to(&service("REDIS_URL")).await, Proxy::to(&postgres).await], args.upgrade_from.is_some());
        let lanes = if is_upgrade { &Lane::ALL[..1] } else { &Lane::ALL };
        let table = |lane: Lane| {
            format!("[queues.{}]; {}; ", lane.queue(&app.queue), lane.settings(&stores[0].url, &stores[1].url))
        };
        let general = format!("app = {:?}; declare = {}; ", app.name, !args.no_declare);
        let outbox = if is_upgrade { String::new() } else { format!("outbox = {:?}; ", stores[1].url) };
        let tables: String = lanes.iter().filter(|&&lane| lane != Lane::Python).map(|&lane| table(lane)).collect();
        let process =
            format!("process = ['python3', {:?}, {:?}]", repository("tests/python/chaos.py"), app.ledger.path);
        let configs = [
            ("rust.toml", general.clone() + &outbox + &tables),
            ("python.toml", general + &table(Lane::Python) + &process),
        ];
        let configs = configs.map(|(name, text)| app.file(name, text.replace("; ", "\n")).display().to_string());
        let mut proxies = Vec::new();
        for index in 0..WORKERS {
            let nodes = nodes.iter().cycle().skip(index).take(nodes.len());
            proxies
                .push(join_all(nodes.map(async |node| Proxy::to(&format!("{}?heartbeat=1", node.url())).await)).await);
        }
        let (old, awaits_definitions) =
            (args.upgrade_from.clone().map(|folder| (folder, WORKERS)), args.no_declare && is_upgrade);
        let (workers, commands) = (Vec::new(), Vec::new());
        let mut world = Self {
            app,
            nodes,
            lanes,
            proxies,
            stores,
            workers,
            python: None,
            commands,
            database,
            configs,
            old,
            awaits_definitions,
        };
        if args.no_declare {
            world.import_definitions(&world.program("warrener", 0)).await;
        }
        world.workers = (0..WORKERS).map(|index| world.spawn(index)).collect();
        world.replace_python(0);
        world.workers[0].await_logs(" consuming", lanes.len().saturating_sub(1).max(1)).await;
        join_all(world.python.iter().map(|python| python.await_log(" consuming"))).await;
        join_all(world.nodes.iter().map(Node::remember_queues)).await;
        world
    }

    pub fn urls(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(Node::url)).join(",")
    }

    fn urls_for(&self, worker: usize) -> String {
        Vec::from_iter(self.proxies[worker].iter().map(|proxy| proxy.url.as_str())).join(",")
    }

    pub fn producer(&self) -> Producer {
        let publisher = if self.old.is_some() {
            Publisher::without_app(self.urls())
        } else {
            Publisher::new(&self.app.name, self.urls())
        };
        Producer { publisher: publisher.unwrap(), outbox: self.database.clone(), first_queue: self.app.queue.clone() }
    }

    fn program(&self, name: &str, worker: usize) -> PathBuf {
        let old = self.old.as_ref().filter(|(_, still_old)| worker < *still_old);
        old.map_or_else(|| built(name), |(folder, _)| folder.join(name))
    }

    fn spawn(&self, index: usize) -> Process {
        let mut command = Command::new(self.program("subject", index));
        Process::start(command.arg(&self.configs[0]).arg(&self.app.ledger.path).env("AMQP_URL", self.urls_for(index)))
    }

    /// Kills the worker, if it still runs.
    pub fn replace(&mut self, index: usize) {
        self.workers[index] = self.spawn(index);
    }

    pub fn replace_python(&mut self, beside: usize) {
        let mut command = self.app.command(&["run", &self.configs[1]]);
        command.env("AMQP_URL", self.urls_for(beside));
        self.python = self.lanes.contains(&Lane::Python).then(|| Process::start(&mut command));
    }

    async fn import_definitions(&self, command: &Path) {
        for config in &self.configs[..self.lanes.len().min(2)] {
            let definitions = run_words(command, &["topology", "export", config]).await.ok();
            self.nodes[0].api(Method::POST, "definitions", serde_json::from_str(&definitions).unwrap()).await;
        }
        join_all(self.nodes.iter().map(Node::remember_queues)).await;
    }

    /// One worker after each fifth of the run. Imported definitions come first, as the changelog asks.
    pub async fn upgrade(&mut self, share_done: f64, planned: &[Planned]) {
        let fifths = (share_done * 5.0) as usize;
        if fifths > 0 && std::mem::take(&mut self.awaits_definitions) {
            self.import_definitions(&built("warrener")).await;
        }
        if let Some((folder, still_old)) = self.old.clone().filter(|(_, old)| *old > WORKERS.saturating_sub(fifths)) {
            let index = still_old - 1;
            let (deadline, mut filled) = (Instant::now() + Duration::from_mins(2), self.filled_queues().await);
            // The first new worker must meet all that the old ones store.
            let kinds = if index + 1 == WORKERS { [".retry.", ".dlq", ".suspects"].as_slice() } else { &[] };
            let fatal = (0..).zip(planned).find(|(_, job)| job.steps == FATAL).map(|(id, _)| (id, FATAL));
            while let Some(kind) = kinds.iter().find(|&kind| !filled.iter().any(|line| line.contains(kind))) {
                assert!(Instant::now() < deadline, "the old workers left no job in a queue with {kind}");
                // Suspects are soon run, so the fatal job is sent again until a look finds some.
                if *kind == ".suspects" {
                    self.producer().send(Lane::Plain, Vec::from_iter(fatal)).await;
                }
                self.tend(millis(300)).await;
                filled = self.filled_queues().await;
            }
            eprintln!("Upgrading a worker, with these jobs in the broker:\n{}", filled.join("\n"));
            self.old = Some((folder, index));
            self.workers[index].terminate().await;
            self.replace(index);
            self.workers[index].await_log(" consuming").await;
            join_all(self.nodes.iter().map(Node::remember_queues)).await;
        }
    }

    /// Lets time pass, and restarts each worker that a fatal job has killed, as a supervisor would.
    pub async fn tend(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            for index in 0..WORKERS {
                if let Some(status) = self.workers[index].status() {
                    assert_eq!(status.signal(), Some(Signal::SIGABRT as i32), "a worker ended by itself");
                    self.replace(index);
                }
            }
            assert!(self.python.as_mut().and_then(Process::status).is_none(), "`warrener run` ended by itself");
            self.commands
                .retain_mut(|command| command.status().inspect(|it| assert_ne!(it.code(), Some(101))).is_none());
            sleep(time.min(millis(50))).await;
        }
    }

    /// The time until the first queue is back at its full rate, if that takes under half a minute.
    ///
    /// It sends jobs of 100 ms, of which the workers must do nine tenths of what their concurrency allows. Those wait
    /// behind the run's last jobs, and that wait counts. The starts in each second show how much of it there was.
    pub async fn time_recovery(&mut self, planned: &[Planned]) -> Option<Duration> {
        const JOBS: u64 = 30_000;
        const SECOND: Duration = Duration::from_secs(1);
        let (last_fault, producer, first_id) = (ledger::now(), self.producer(), planned.len() as u64);
        let enough = WORKERS * CONCURRENCY * 10 * 9 / 10;
        let jobs = (first_id..first_id + JOBS).map(|id| (id, "sleep=100")).collect();
        tokio::spawn(async move { producer.send(Lane::Plain, jobs).await });
        self.tend(millis(31_000)).await;

        let mut starts = self.app.ledger.all("start");
        starts.retain(|run| {
            run.time >= last_fault && planned.get(run.id as usize).is_none_or(|job| job.lane == Lane::Plain)
        });
        let starts_in_second = |from| starts.iter().filter(|run| (from..from + SECOND).contains(&run.time)).count();
        let by_second = Vec::from_iter((0..30).map(|second| starts_in_second(last_fault + SECOND * second)));
        println!("jobs started in each second after the last fault, where {enough} are enough: {by_second:?}");

        let ends = self.app.ledger.all("ok").into_iter().filter(|run| run.id >= first_id);
        let mut times = Vec::from_iter(ends.map(|run| run.time));
        times.sort();
        Some(times.windows(enough).find(|runs| runs[enough - 1] - runs[0] <= SECOND)?[0] - last_fault)
    }

    /// By the broker's own count, which includes jobs that are unacked or between delay queues.
    async fn filled_queues(&self) -> Vec<String> {
        let listing = self.nodes[0].ctl(&["list_queues", "--silent", "name", "messages"]).await.ok();
        listing.lines().filter(|line| !line.ends_with("\t0")).map(String::from).collect()
    }

    /// Waits until no job is anywhere but in a DLQ.
    pub async fn settle(&mut self) {
        let (deadline, mut empty_looks, mut last_count) = (Instant::now() + Duration::from_mins(8), 0, 0);
        while empty_looks < 3 && Instant::now() < deadline {
            self.release_all().await;
            let rows: i64 =
                sqlx::query_scalar("SELECT count(*) FROM warrener_outbox").fetch_one(&self.database).await.unwrap();
            let is_empty =
                self.filled_queues().await.iter().all(|line| line.contains(".dlq") || line.contains(".control."));
            let count = self.app.ledger.count("start");
            let is_still = std::mem::replace(&mut last_count, count) == count;
            empty_looks = if rows == 0 && is_empty && is_still { empty_looks + 1 } else { 0 };
            self.tend(millis(1500)).await;
        }
        // The panic prints the workers' logs too.
        assert_eq!(empty_looks, 3, "jobs are stuck:\n{}", self.broker_view().await);
    }

    async fn broker_view(&self) -> String {
        let queues = ["list_queues", "name", "messages_ready", "messages_unacknowledged", "messages", "consumers"];
        let channels = ["list_channels", "name", "consumer_count", "messages_unacknowledged", "messages_unconfirmed"];
        self.nodes[0].ctl(&queues).await.stdout + &self.nodes[0].ctl(&channels).await.stdout
    }
}
