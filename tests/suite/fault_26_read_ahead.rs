//! Read-ahead sizes itself, and takes neither work from other workers, nor memory, nor a job's place.

use crate::prelude::*;

const IN_ORDER: &str = r#"per_key = { key = "/steps", concurrency = 1 }"#;

/// Steps that differ only in their spaces, and so are the same work under different keys.
fn keyed(id: u64, keys: u64, steps: &str) -> Vec<u8> {
    script(id, &format!("{steps}{}", " ".repeat((id % keys) as usize)))
}

#[tokio::test]
async fn a_worker_that_joins_gets_its_share_of_jobs_that_have_just_turned_slow() {
    let app = App::new().await;
    app.client.declare(&app.queue, json!({ "x-queue-type": "classic" })).await;
    app.send_all(0..5000, "ok").await;
    app.send_all(5000..5100, "await=go").await;
    let _first = app.start("").await;
    app.ledger.await_ids("start", 5016).await;
    let _second = app.start("").await;
    app.ledger.await_ids("start", 5032).await;
    until("the rest are counted", async || app.status().await["ready"].as_u64() >= Some(36)).await;
    assert_eq!(app.status().await["suspects"], 0);
    app.file("go", "");
    app.ledger.await_ids("ok", 5100).await;
    assert_eq!(app.ledger.count("start"), 5100);
}

#[tokio::test]
async fn slow_jobs_that_keep_their_order_stay_in_the_queue_or_are_shared_with_a_worker_that_joins() {
    let check = async |keys, at_once| {
        let app = App::new().await;
        let _first = app.start(IN_ORDER).await;
        app.send_bodies((0..860).map(|id| keyed(id, keys, "await=go"))).await;
        app.ledger.await_ids("start", at_once).await;
        sleep(millis(1500)).await;
        assert!(keys < 16 || app.status().await["ready"] == 860 - 16);
        let _second = app.start(IN_ORDER).await;
        app.ledger.await_ids("start", 2 * at_once).await;
    };
    tokio::join!(check(100, 16), check(4, 4));
}

#[tokio::test]
async fn large_jobs_take_little_memory_even_behind_small_ones() {
    let check = async |settings: &str, small| {
        let app = App::new().await;
        app.declare("").await;
        app.send_all(0..small, "ok").await;
        let large = |id| [script(id, "await=go"), vec![b' '; 500_000]].concat();
        for first in (small..small + 400).step_by(50) {
            app.send_bodies((first..first + 50).map(large)).await;
        }
        let worker = app.start(settings).await;
        app.ledger.await_ids("start", small as usize + 1).await;
        until("most are in the broker", async || app.status().await["ready"].as_u64() > Some(200)).await;
        sleep(millis(2000)).await;
        assert!(worker.vital("VmHWM") < Some(150_000), "{settings}: {:?} kB", worker.vital("VmHWM"));
        app.file("go", "");
        app.ledger.await_ids("ok", small as usize + 400).await;
    };
    check(IN_ORDER, 0).await;
    check("", 5000).await;
}

fn assert_four_keys_in_order(app: &App, case: &str) {
    let runs = app.ledger.all("start");
    for key in 0..4 {
        let ids = Vec::from_iter(runs.iter().map(|run| run.id).filter(|id| id % 4 == key));
        assert!(ids.is_sorted(), "{case}: {ids:?}");
    }
}

#[tokio::test]
async fn clean_restarts_keep_each_keys_order() {
    let check = async |kind: Option<&str>, steps: &str, jobs| {
        let app = App::new().await;
        match kind {
            Some(kind) => app.client.declare(&app.queue, json!({ "x-queue-type": kind })).await,
            None => app.declare("").await,
        }
        app.send_bodies((0..jobs).map(|id| keyed(id, 4, steps))).await;
        for _ in 0..8 {
            let (before, mut worker) = (app.ledger.count("ok"), app.start(IN_ORDER).await);
            until("it is busy", async || app.ledger.count("ok") >= (before + 40).min(jobs as usize)).await;
            assert_eq!(worker.terminate().await, Some(0));
        }
        let _worker = app.start(IN_ORDER).await;
        app.ledger.await_ids("ok", jobs as usize).await;
        assert_four_keys_in_order(&app, &format!("{kind:?} {steps}"));
    };
    tokio::join!(
        check(Some("classic"), "ok", 8000),
        check(Some("classic"), "sleep=30", 600),
        check(None, "sleep=30", 600)
    );
}

#[tokio::test]
async fn restarts_keep_each_keys_order_while_the_broker_stalls() {
    let app = App::new().await;
    app.declare("").await;
    app.send_bodies((0..600).map(|id| keyed(id, 4, "sleep=30"))).await;
    let proxy = Proxy::to(&app.url).await;
    // The first reads far ahead. The next stop while their prefetch grows, and the last while it is steady.
    for (jobs, concurrency) in [(120, 16), (4, 16), (4, 16), (30, 2), (30, 2)] {
        let settings = format!("{IN_ORDER}; concurrency = {concurrency}");
        let (before, mut worker) = (app.ledger.count("ok"), app.start_via(&proxy.url, "", &settings).await);
        until("it is busy", async || app.ledger.count("ok") >= (before + jobs).min(600)).await;
        // The broker gets the last acks and all that follows them at once.
        proxy.set(Mode::Freeze);
        sleep(millis(80)).await;
        worker.signal(Signal::SIGTERM);
        sleep(millis(300)).await;
        proxy.set(Mode::Pass);
        assert_eq!(worker.exit().await, Some(0));
    }
    let _worker = app.start(IN_ORDER).await;
    app.ledger.await_ids("ok", 600).await;
    assert_four_keys_in_order(&app, "a stalling broker");
}

#[tokio::test]
async fn pauses_under_read_ahead_use_up_no_delivery_limit_and_make_no_suspect() {
    let app = App::new().await;
    app.client.declare(&app.queue, json!({ "x-queue-type": "quorum", "x-delivery-limit": 3 })).await;
    app.send_all(0..20_000, "sleep=1").await;
    let worker = Embedded::start(app.worker().state(app.ledger.clone()).consume(Queue::new(&app.queue), obey)).await;
    for pause in 1..=8 {
        until("it has read ahead", async || app.ledger.count("ok") > pause * 2000).await;
        worker.handle.pause(&app.queue).unwrap();
        until("all is back", async || app.status().await["ready"] == 20_000 - app.ledger.count("ok")).await;
        worker.handle.resume(&app.queue).unwrap();
    }
    app.ledger.await_ids("ok", 20_000).await;
    assert_eq!(app.ledger.count("start"), 20_000);
}
