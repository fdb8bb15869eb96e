//! The culprits of a crash loop are parked, and no other job.

use crate::prelude::*;

/// Ten jobs among 1,000 end the process. Three workers are restarted until all is accounted for.
async fn only_the_culprits_are_parked(queue_type: &str, fatal_step: &str, program: &str) {
    let app = App::new().await;
    app.client.declare(&app.queue, json!({ "x-queue-type": queue_type })).await;
    app.declare("").await;
    let is_culprit = |id: u64| id % 100 == 37;
    app.send_bodies((0..1000).map(|id| script(id, if is_culprit(id) { fatal_step } else { "sleep=1" }))).await;

    let config = app.config("", "");
    let spawn = || {
        Process::start(
            Command::new(built(program))
                .arg(&config)
                .arg(&app.ledger.path)
                .env("AMQP_URL", &app.url)
                .current_dir(&app.folder),
        )
    };
    let mut workers = [spawn(), spawn(), spawn()];
    until("every job is done or parked", async || {
        workers.iter_mut().for_each(|worker| worker.status().into_iter().for_each(|_| *worker = spawn()));
        app.ledger.ids("ok").len() == 990 && app.client.depth(&app.dlq()).await >= Some(10)
    })
    .await;
    for worker in &mut workers {
        worker.terminate().await;
    }
    // A kill between a copy and its ack repeats a job, so a culprit may be there twice.
    let dead = app.dead(app.client.depth(&app.dlq()).await.unwrap()).await;
    assert!(dead.iter().all(|letter| letter.reason == "crashed" && is_culprit(id_of(letter))), "{dead:#?}");
}

#[tokio::test]
async fn only_the_culprits_are_parked_on_a_quorum_queue() {
    only_the_culprits_are_parked("quorum", "abort", "subject").await;
}

#[tokio::test]
async fn only_the_culprits_are_parked_on_a_classic_queue_under_panic_abort() {
    only_the_culprits_are_parked("classic", "panic", "subject-abort").await;
}

#[tokio::test]
async fn a_suspect_does_not_starve_behind_a_long_job_or_stall_the_queue() {
    let app = App::new().await;
    let _worker = app.start("").await;
    app.send(1, "await=go").await;
    app.ledger.await_ids("start", 1).await;
    let suspects = format!("{}.suspects", app.queue);
    app.client.publish("", &suspects, BasicProperties::default(), [script(2, "ok")]).await;
    app.ledger.await_ids("ok", 1).await;

    // One that has been present at a death must wait to be alone, while the queue goes on.
    app.client
        .publish(
            "",
            &suspects,
            with_headers(json!({ "warrener-queue": app.queue, "warrener-deaths": 1 })),
            [script(3, "ok")],
        )
        .await;
    for id in 10..14 {
        sleep(millis(1000)).await;
        app.send(id, "ok").await;
    }
    app.ledger.await_ids("ok", 5).await;
    assert!(app.ledger.runs(3).is_empty());
    app.file("go", "");
    app.ledger.await_ids("ok", 7).await;
}

#[tokio::test]
async fn a_stray_panic_drains_the_worker_and_exits_70() {
    let app = App::new().await;
    let mut worker = app.start("").await;
    app.send(1, "interrupted").await;
    app.ledger.await_ids("start", 1).await;
    app.send(2, "stray").await;
    assert_eq!(worker.exit().await, Some(70));
    assert_eq!((app.ledger.count("ok"), app.client.depth(&app.queue).await), (2, Some(0)));
}

#[tokio::test]
async fn ten_handler_panics_in_a_row_exit_70_and_nine_do_not() {
    let app = App::new().await;
    let mut worker = app.start("concurrency = 1").await;
    app.send_bodies((0..40).map(|id| script(id, if id == 9 { "ok" } else { "panic" }))).await;
    assert_eq!(worker.exit().await, Some(70));
    assert_eq!(app.dead(19).await.len(), 19);
    app.client.await_depth(&app.queue, 20).await;
}

#[tokio::test]
async fn a_publishers_own_delivery_count_does_not_hide_a_culprit_on_a_classic_queue() {
    let app = App::new().await;
    app.client.declare(&app.queue, json!({ "x-queue-type": "classic" })).await;
    for count in 0..2 {
        app.send_with(with_headers(json!({ "x-delivery-count": count })), script(count, "abort")).await;
    }
    restart_until_parked(&app, "concurrency = 1", 2).await;
}

async fn restart_until_parked(app: &App, settings: &str, count: u32) {
    let config = app.config("", settings);
    let mut worker = app.spawn(&app.url, &config);
    until("the culprits are parked", async || {
        if worker.status().is_some() {
            worker = app.spawn(&app.url, &config);
        }
        app.client.depth(&app.dlq()).await >= Some(count)
    })
    .await;
}

#[tokio::test]
async fn the_lease_of_the_worker_that_it_killed_does_not_hide_a_culprit() {
    let check = async |queue_type| {
        let app = App::new().await;
        app.client.declare(&app.queue, json!({ "x-queue-type": queue_type })).await;
        app.send(1, "abort").await;
        let settings = format!(r#"idempotency = {{ key = "/id", store = "{}", lease = "6s" }}"#, service("REDIS_URL"));
        restart_until_parked(&app, &settings, 1).await;
        let letter = app.dead(1).await.remove(0);
        assert!(letter.reason == "crashed" && app.ledger.count("start") >= 5, "{letter:?}");
        assert!(letter.history.iter().any(|run| run.kind == FailureKind::Deferred), "it never met the lease");
    };
    futures_util::future::join_all(["quorum", "classic"].map(check)).await;
}

#[tokio::test]
async fn lost_connections_do_not_count_against_a_job_whose_copy_is_held() {
    let app = App::new().await;
    let refusing = json!({ "x-queue-type": "classic", "x-max-length": 0, "x-overflow": "reject-publish" });
    app.client.declare(&app.dlq(), refusing).await;
    let proxy = Proxy::to(&app.url).await;
    let worker = app.start_via(&proxy.url, "", &format!("dlq = {:?}", app.dlq())).await;
    app.send(1, "permanent").await;
    for runs in 1..=7 {
        until("it has run again", async || app.ledger.count("failed") >= runs).await;
        worker.await_logs("holding failed jobs", runs).await;
        proxy.cut();
    }
    assert_eq!(worker.logged("crashed"), 0);
}

#[tokio::test]
async fn lost_connections_do_not_add_to_a_suspects_later_death() {
    let app = App::new().await;
    let proxy = Proxy::to(&app.url).await;
    let worker = app.start_via(&proxy.url, "", "").await;
    let suspects = format!("{}.suspects", app.queue);
    app.client.publish("", &suspects, BasicProperties::default(), [script(1, "await=go")]).await;
    for runs in 1..=3 {
        until("it runs again", async || app.ledger.count("start") >= runs).await;
        if runs < 3 {
            proxy.cut();
        }
    }
    drop(worker);
    app.file("go", "");
    let _worker = app.start("").await;
    app.ledger.await_ids("ok", 1).await;
}

#[tokio::test]
async fn a_job_that_is_put_off_behind_its_key_keeps_its_deaths() {
    let app = App::new().await;
    let mut worker = app.start(r#"per_key = { key = "routing_key", concurrency = 2 }"#).await;
    app.send_all(0..2, "interrupted").await;
    app.ledger.await_ids("start", 2).await;
    let marks = with_headers(json!({ "warrener-queue": app.queue, "warrener-deaths": 1 }));
    app.client.publish("", &app.queue, marks, (2..42).map(|id| script(id, "ok"))).await;
    let status = ["status", "--app", &app.name, &app.queue, "--json"];
    until("some are put off", async || app.cli(&status).await.json()[0]["waiting"] != 0).await;
    worker.terminate().await;
    // A copy that was confirmed too late for the shutdown leaves a repeat.
    let (channel, mut seen) = (app.client.channel().await, std::collections::HashSet::new());
    until("all are back", async || {
        let no_ack = lapin::options::BasicGetOptions { no_ack: true };
        if let Some(job) = channel.basic_get(app.queue.as_str().into(), no_ack).await.unwrap() {
            let is_marked = job.properties.headers().as_ref().is_some_and(|all| all.contains_key("warrener-deaths"));
            assert!(is_marked || job.data.ends_with(br#""interrupted"}"#));
            seen.extend(is_marked.then_some(job.delivery.data));
        }
        seen.len() == 40
    })
    .await;
}

#[tokio::test]
async fn a_suspect_does_not_starve_behind_the_rate() {
    let check = async |rate| {
        let app = App::new().await;
        let _worker = app.start(&format!("rate = {rate:?}")).await;
        app.send_all(1..1000, "ok").await;
        let suspects = format!("{}.suspects", app.queue);
        app.client.publish("", &suspects, BasicProperties::default(), [script(0, "ok")]).await;
        until("the suspect has run", async || app.ledger.ids("ok").contains(&0)).await;
    };
    futures_util::future::join_all(["2/s", "1/8s"].map(check)).await;
}
