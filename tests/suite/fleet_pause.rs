//! Pausing all workers, and seeing what each is doing.

use crate::prelude::*;
use warrener::fleet::{Filter, Fleet, Pause};

/// No job may start while this waits.
async fn assert_idle(app: &App) {
    let started = app.ledger.count("start");
    sleep(millis(1500)).await;
    assert_eq!(app.ledger.count("start"), started);
}

#[tokio::test]
async fn a_pause_reaches_every_worker_and_those_that_start_later_and_status_says_who_and_why() {
    let app = App::new().await;
    let other = app.another("-other");
    let settings = format!("concurrency = 2; [queues.{other}]");
    let (mut first, _second) = tokio::join!(app.start(&settings), app.start(&settings));
    app.send_all(0..2000, "sleep=50").await;
    app.ledger.await_ids("ok", 10).await;
    let paused = app.on_queue(&["pause"], &["--why", "bad \x1b[31mdeploy", "--by", "jo"]).await.ok();
    assert_has(paused, &["on 2 workers", "until it is resumed"]);
    first.signal(Signal::SIGKILL);
    let third = app.spawn(&app.url, &app.config(r#"version = "2.4"; monitor = "127.0.0.1:0""#, &settings));
    third.await_log("paused by an operator").await;
    app.send_to(&other, 5000..5001, "ok").await;
    until("the other queue runs", async || app.ledger.ids("ok").contains(&5000)).await;
    assert_idle(&app).await;

    let ready = format!("http://{}/readyz", third.monitor().await);
    until("it has set up, and is ready though paused", async || get(&ready).await.0 == 200).await;
    assert_has(
        app.on_queue(&["status"], &[]).await.ok(),
        &["paused by jo at", r"bad \u{1b}[31mdeploy", "2.4", "paused by an operator"],
    );
    // With no --app, the queue itself shows whose it is.
    assert_has(app.cli(&["resume", &app.queue]).await.ok(), &["Resumed", "on 2 workers", "by jo"]);
    app.ledger.await_ids("ok", app.ledger.count("ok") + 20).await;
    assert_eq!(app.status().await["pause"], Value::Null);
    assert_has(app.on_queue(&["resume"], &[]).await.ok(), &["was not paused"]);
    assert!(app.ledger.all("start").iter().all(|run| run.attempt == 1));
}

#[tokio::test]
async fn a_new_worker_that_cannot_read_the_pauses_starts_no_job_and_says_why() {
    let app = App::new().await;
    app.start("").await.terminate().await;
    app.on_queue(&["pause"], &[]).await.ok();
    app.send(1, "ok").await;
    let (pauses, stranger) = (format!("{}.control.pauses", app.name), app.client.channel().await);
    let _holding = stranger
        .basic_consume(pauses.as_str().into(), "".into(), Default::default(), Default::default())
        .await
        .unwrap();
    let worker = app.spawn(&app.url, &app.config(r#"monitor = "127.0.0.1:0""#, ""));
    worker.await_log(&format!("{pauses} cannot be read")).await;
    assert_idle(&app).await;
    assert_eq!(get(&format!("http://{}/readyz", worker.monitor().await)).await.0, 503);

    stranger.close(200, "".into()).await.unwrap();
    worker.await_log("paused by an operator").await;
    assert_eq!(app.ledger.count("start"), 0);
    app.on_queue(&["resume"], &[]).await.ok();
    app.ledger.await_ids("ok", 1).await;
}

#[tokio::test]
async fn a_pause_with_a_time_ends_by_itself_and_not_before() {
    let app = App::new().await;
    let _worker = app.start("").await;
    let paused = app.cli(&["pause", &app.config("", ""), "--for", "3s", "--json"]).await.json().remove(0);
    app.send(1, "ok").await;
    app.ledger.await_ids("ok", 1).await;
    let until: jiff::Timestamp = paused["pause"]["until"].as_str().unwrap().parse().unwrap();
    assert!(app.ledger.runs(1)[0].time.as_micros() as i64 >= until.as_microsecond());
}

#[tokio::test]
async fn a_pause_holds_on_a_cluster_through_the_loss_of_each_node_and_of_all() {
    let nodes = Node::cluster("fleet").await;
    let mut app = App::on(&nodes[0].url()).await;
    let urls = |first: usize| Vec::from_iter((0..3).map(|node| nodes[(first + node) % 3].url())).join(",");
    let workers =
        futures_util::future::join_all((0..3).map(async |first| app.start_via(&urls(first), "", "").await)).await;
    assert_has(app.on_queue(&["pause"], &[]).await.ok(), &["on 3 workers"]);
    app.send_all(0..50, "ok").await;
    futures_util::future::join_all(nodes.iter().map(Node::remember_queues)).await;
    nodes[1].kill().await;
    let all_answer = async || {
        // It fails while a queue has no leader.
        let status = app.cli(&["status", "--app", &app.name, &app.queue, "--json"]).await;
        status.code == Some(0) && status.json()[0]["workers"].as_array().is_some_and(|all| all.len() == 3)
    };
    until("all three answer", all_answer).await;
    // With no majority, the queue of pauses has no leader, and the broker counts it as empty.
    nodes[0].kill().await;
    sleep(millis(3000)).await;
    tokio::join!(nodes[0].up(), nodes[1].up());
    until("all three answer again", all_answer).await;
    assert_eq!(app.ledger.count("start"), 0);
    futures_util::future::join_all(nodes.iter().map(Node::kill)).await;
    drop(workers);
    futures_util::future::join_all(nodes.iter().map(Node::up)).await;
    app.reconnect().await;
    let worker = app.spawn(&urls(2), &app.config("", ""));
    worker.await_log("paused by an operator").await;
    assert_idle(&app).await;
    assert_eq!(app.ledger.count("start"), 0);
    app.on_queue(&["resume"], &[]).await.ok();
    app.ledger.await_ids("ok", 50).await;
    drop(app);
    futures_util::future::join_all(nodes.iter().map(Node::kill)).await;
}

#[tokio::test]
async fn a_pause_says_so_if_it_cannot_reach_a_consumer_or_the_queue_is_not_the_applications() {
    let app = App::new().await;
    let mut frozen = app.start("").await;
    assert_has(
        app.cli(&["pause", "--app", &app.name, &app.another("-mistyped")]).await.error(),
        &["there is no queue"],
    );
    assert_has(app.cli(&["pause", "--app", "another", &app.queue]).await.error(), &["no current worker"]);
    frozen.signal(Signal::SIGSTOP);
    let ran = app.on_queue(&["pause"], &[]).await;
    assert!(ran.code == Some(3) && ran.stderr.contains("No answer came from 1 worker"), "{ran:?}");
    frozen.signal(Signal::SIGCONT);
    frozen.await_log("paused by an operator").await;

    let channel = app.client.channel().await;
    let _stranger =
        channel.basic_consume(app.queue.as_str().into(), "".into(), Default::default(), Default::default()).await;
    let ran = app.on_queue(&["pause"], &[]).await;
    assert!(ran.code == Some(3) && ran.stderr.contains("Not paused: 1 consumer"), "{ran:?}");
}

#[tokio::test]
async fn many_operators_at_once_lose_no_pause() {
    let app = App::new().await;
    let queues = Vec::from_iter((0..6).map(|index| app.another(&format!("-{index}"))));
    let worker = app.start(&Vec::from_iter(queues.iter().map(|queue| format!("[queues.{queue}]"))).join("; ")).await;
    let fleet = Fleet::new(&app.name, app.url.as_str()).unwrap();
    let pause = |queue: &String| {
        let (fleet, pause) = (fleet.clone(), Pause::new(queue));
        tokio::spawn(async move { fleet.pause(pause).await.unwrap() })
    };
    futures_util::future::try_join_all(queues.iter().map(pause)).await.unwrap();
    assert_eq!((fleet.pauses().await.unwrap().len(), worker.logged("paused by an operator")), (6, 6));
}

#[tokio::test]
async fn a_worker_that_may_not_use_the_control_exchange_runs_jobs_and_says_so_once() {
    let node = Node::administered().await;
    let (app, user) = (App::on(&node.url()).await, format!("narrow{}", rand::random::<u32>()));
    app.declare("").await;
    let not_control = "^(?!.*control)";
    node.user(&user, "secret", "%2F", ["^$", not_control, not_control]).await;
    let url = node.url().replace("amqp://", &format!("amqp://{user}:secret@"));
    let worker = app.start_via(&url, "declare = false", "").await;
    app.send_all(0..3, "retry ok").await;
    app.ledger.await_ids("failed", 3).await;
    assert_eq!(worker.logged("may not reach this worker"), 1);
    assert_eq!(app.on_queue(&["pause"], &[]).await.code, Some(3));
}

#[tokio::test]
async fn status_and_the_backlog_count_the_jobs_that_all_workers_hold() {
    let app = App::new().await;
    let (general, settings) = (r#"monitor = "127.0.0.1:0"; version = "7""#, "concurrency = 2; prefetch = 5");
    let workers = [app.start_via(&app.url, general, settings).await, app.start_via(&app.url, general, settings).await];
    let job = |id| (BasicProperties::default().with_message_id(format!("job{id}").into()), script(id, "await=go"));
    app.client.publish_each("", &app.queue, (0..30).map(job)).await;
    app.delay(&app.queue, 100..105, "ok").await;
    app.ledger.await_ids("start", 4).await;
    until("ten are held", async || app.status().await["held"] == 10).await;
    let status = app.status().await;
    assert_eq!([&status["ready"], &status["running"], &status["workers"][1]["held"]], [20, 4, 5]);
    let of_first = status["workers"].as_array().unwrap().iter().find(|it| it["process"] == workers[0].id()).unwrap();
    assert_eq!([&of_first["version"], &of_first["state"]], ["7", "consuming"]);
    assert_has(of_first["jobs"][1]["id"].as_str().unwrap(), &["job"]);

    let backlog = async |worker: &Process, jobs: u32| {
        let url = format!("http://{}/metrics", worker.monitor().await);
        let is_it = |line: &str| line.starts_with("warrener_backlog{") && line.ends_with(&format!("}} {jobs}"));
        until(&format!("the backlog is {jobs}"), async || get(&url).await.1.lines().any(is_it)).await;
    };
    tokio::join!(backlog(&workers[0], 30), backlog(&workers[1], 30));
    app.file("go", "");
    backlog(&workers[0], 0).await;
}

/// A service can spawn these, as a web handler does.
#[tokio::test]
async fn find_refuses_a_filter_that_only_some_places_could_meet() {
    let (fleet, mut filter) = (Fleet::new("shop", "amqp://127.0.0.1:1").unwrap(), Filter::default());
    filter.reason = Some("permanent".into());
    let found = tokio::spawn(async move { fleet.find(&Queue::new("emails"), &filter).await }).await.unwrap();
    assert_eq!(found.unwrap_err().kind(), ErrorKind::Setting);
}
