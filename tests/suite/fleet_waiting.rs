//! Waiting jobs, finding a job, and following a replay.

use crate::prelude::*;
use std::ops::ControlFlow;
use warrener::fleet::{Filter, Fleet};

fn time(value: &Value) -> Duration {
    Duration::from_micros(value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64)
}

#[tokio::test]
async fn retries_and_scheduled_jobs_are_listed_and_grouped_with_their_due_times() {
    let app = App::new().await;
    let other = app.another("-other");
    let _worker = app.start(&format!(r#"backoff = ["332s"]; jitter = 0; [queues.{other}]"#)).await;
    let began = ledger::now();
    app.send_bodies([script(1, "retry"), script(2, "retry"), script(3, "defer=10800000")]).await;
    app.send_to(&other, 4..5, "retry").await;
    run(app.command(&["publish", &app.queue, "--delay", "20m", "--app", &app.name]), &script(5, "ok")).await.ok();
    let start = (jiff::Timestamp::now() + Duration::from_mins(40)).to_string();
    app.send_with(with_headers(json!({ "warrener-start-at": start })), script(6, "ok")).await;
    until("all wait", async || app.status().await["waiting"] == 6).await;

    let mut jobs = app.on_queue(&["waiting", "list"], &["--json"]).await.json();
    jobs.sort_by_key(|job| job["body"].to_string());
    let expected =
        [("retryable", 332), ("retryable", 332), ("deferred", 10_800), ("scheduled", 1200), ("scheduled", 2400)];
    assert_eq!(jobs.len(), expected.len());
    for (job, (reason, seconds)) in jobs.iter().zip(expected) {
        let set_at = time(&job["due_at"]) - Duration::from_secs(seconds) + millis(2);
        assert!(job["reason"] == reason && (began..ledger::now()).contains(&set_at), "{job}");
    }
    assert_has(app.on_queue(&["waiting", "summary"], &[]).await.ok(), &["job # met a busy server", "5 waiting jobs"]);
    assert_has(app.on_queue(&["waiting", "list"], &["--where", "/id=2"]).await.ok(), &["job 2 met a busy server"]);
    assert_has(app.cli(&["waiting", "list", "--app", &app.name, "mistyped"]).await.error(), &["there is no queue"]);
}

#[tokio::test]
async fn thirty_reads_make_no_job_early_or_out_of_order_and_use_up_no_delivery_limit() {
    let app = App::new().await;
    // The broker's own delivery limit is 20.
    app.client.declare(&app.queue, json!({ "x-queue-type": "quorum" })).await;
    app.declare("").await;
    let (publisher, began) = (Publisher::new(&app.name, app.url.as_str()).unwrap(), Instant::now());
    let jobs = (0..600).map(|id| Job::new(script(id, "ok")));
    publisher.publish_all(Destination::queue_after(&app.queue, millis(15_000)), jobs).await.unwrap();
    let waiting = Fleet::new(&app.name, app.url.as_str()).unwrap().waiting(&app.queue);
    for read in 0..30 {
        let mut filter = Filter::default();
        filter.limit = (read % 2 == 1).then_some(read);
        let mut ids = Vec::new();
        let note = |waiting: warrener::fleet::WaitingJob| {
            ids.push(serde_json::from_slice::<Script>(&waiting.job.body).unwrap().id);
            ControlFlow::Continue(())
        };
        waiting.read(&filter, note).await.unwrap();
        let is_undisturbed =
            app.client.depth(&app.queue).await == Some(0) && ids.iter().copied().eq(0..ids.len() as u64);
        // Jobs that fall due during a read pass those that it holds.
        assert!(is_undisturbed || began.elapsed() >= millis(15_000), "read {read}: {ids:?}");
    }
    app.client.await_depth(&app.queue, 600).await;
    app.client.peek(&app.queue).await;
    assert_eq!(app.client.take(&app.queue, 600).await.len(), 600);
}

#[tokio::test]
async fn run_now_takes_only_what_was_asked_for_at_its_rate_and_keeps_attempts_and_lifts_a_start_time() {
    let app = App::new().await;
    let other = app.another("-other");
    let _worker = app.start(&format!("[queues.{other}]")).await;
    app.delay(&app.queue, 0..60, "ok").await;
    app.delay(&other, 100..110, "ok").await;
    app.send_with(
        with_headers(json!({ "warrener-start-at": (jiff::Timestamp::now() + millis(900_000)).to_string() })),
        script(200, "ok"),
    )
    .await;
    until("all wait", async || app.status().await["waiting"] == 71).await;
    let run_now = async |flags: &[&str]| app.on_queue(&["waiting", "run-now"], flags).await;
    assert_has(run_now(&["--dry-run"]).await.stderr, &["would run 61 waiting jobs"]);
    assert_has(run_now(&[]).await.error(), &["--yes"]);
    assert_eq!(app.ledger.count("start"), 0);

    let began = ledger::now();
    assert_eq!(run_now(&["--error", "busy", "--rate", "20", "--yes", "--json"]).await.json()[0]["hurried"], 60);
    app.ledger.await_ids("ok", 60).await;
    let runs = app.ledger.all("start");
    assert!(runs.iter().all(|run| run.attempt == 2 && run.routing_key == "first.key" && run.id < 60));
    assert!(runs.last().unwrap().time >= began + millis(2500));
    run_now(&["--yes"]).await.ok();
    app.ledger.await_ids("ok", 61).await;
    assert_eq!((app.ledger.count("start"), &app.status().await["waiting"]), (61, &json!(10)));
}

#[tokio::test]
async fn a_cancelled_job_is_a_dead_letter_that_a_replay_brings_back() {
    let app = App::new().await;
    let _worker = app.start("").await;
    app.delay(&app.queue, 0..5000, "ok").await;
    for words in [["waiting", "cancel"], ["waiting", "run-now"], ["dlq", "replay"]] {
        assert_eq!(app.on_queue(&words, &["--id", "mistyped", "--yes"]).await.code, Some(3), "{words:?}");
    }
    let listed = app.file("listed", app.on_queue(&["waiting", "list"], &["--id", "job7", "--json"]).await.ok());
    let cancel = async |flags: &[&str]| app.on_queue(&["waiting", "cancel"], flags).await.ok();
    assert_has(cancel(&["--ids-from", listed.to_str().unwrap(), "--yes"]).await, &["Cancelled 1 job"]);
    let letter = app.dead(1).await.remove(0);
    assert_eq!(
        (id_of(&letter), &*letter.reason, &*letter.error, letter.history.len()),
        (7, "cancelled", "order 7 met a busy server", 1)
    );
    assert_has(cancel(&["--limit", "4000", "--yes"]).await, &["Cancelled 4,000 jobs"]);
    app.client.await_depth(&app.delay_queue("10m"), 999).await;
    let replayed =
        app.dlq_cli("replay", &["--reason", "cancelled", "--rate", "100000", "--yes", "--wait", "--json"]).await;
    assert_eq!((&replayed.json()[0]["succeeded"], app.ledger.count("start")), (&json!(4001), 4001));
}

#[tokio::test]
async fn a_replay_that_waits_says_what_became_of_its_jobs() {
    let app = App::new().await;
    app.declare("").await;
    let replay = async |flags: &[&str]| {
        let ran = app.dlq_cli("replay", &[&["--wait", "--yes", "--rate", "1000"], flags].concat()).await;
        (ran.code, ran.stdout + &ran.stderr)
    };
    app.park(0..3, "ok", |_| "x".into()).await;
    let (code, text) = replay(&["--timeout", "1s"]).await;
    assert!(code == Some(4) && text.contains("No worker") && text.contains("not heard of: 3"), "{text}");

    let _workers = tokio::join!(app.start(""), app.start(""));
    for (ids, steps) in [(10..60, "ok"), (60..67, "retry"), (67..70, "permanent")] {
        app.park(ids, steps, |_| "x".into()).await;
    }
    let (code, text) = replay(&[]).await;
    assert!(code == Some(3) && text.contains("Succeeded: 50. Retrying: 7. Died again: 3."), "{text}");
    assert!(app.dead(3).await.iter().all(|letter| letter.job.properties.headers.is_empty()));
}

#[tokio::test]
async fn find_answers_for_every_place_and_says_what_is_left() {
    let app = App::new().await;
    let worker = app.start("concurrency = 1; prefetch = 2").await;
    app.send_bodies([script(1, "permanent"), script(2, "retry"), script(3, "hang"), script(4, "ok"), script(5, "ok")])
        .await;
    app.ledger.await_ids("start", 3).await;
    app.dead(1).await;
    // The worker takes the first suspect, and has no room for the others.
    let suspects = format!("{}.suspects", app.queue);
    app.send_to(&suspects, 6..10, "ok").await;
    app.client.await_depth(&suspects, 3).await;

    let find = async |id: u64| app.on_queue(&["find"], &["--where", &format!("/id={id}"), "--json"]).await;
    for (id, place) in [(1, "dead"), (2, "waiting"), (3, "running"), (4, "held"), (6, "held"), (8, "held_aside")] {
        let found = find(id).await.json();
        assert!(found.len() == 1 && found[0]["place"] == place, "{id}: {found:?}");
    }
    assert_eq!(find(3).await.json()[0]["process"], worker.id());
    let missing = find(5).await;
    assert!(
        missing.code == Some(3)
            && missing.stderr.contains("among the 1 job ready")
            && !missing.stderr.contains("Not searched"),
        "{missing:?}"
    );

    // All those searches count as no crash.
    drop(worker);
    let aside = app.client.take(&suspects, 4).await;
    assert_eq!(aside.iter().filter(|job| job.redelivered || header(job, "warrener-deaths").is_some()).count(), 1);
}
