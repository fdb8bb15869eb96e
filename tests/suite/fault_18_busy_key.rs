//! A busy key's surplus moves aside once, stays countable, and does not undo a length limit.

use crate::prelude::*;

const PER_KEY: &str = r#"per_key = { key = "/steps", concurrency = 2 }"#;

#[tokio::test]
async fn twenty_thousand_jobs_of_one_key_are_copied_once_and_counted_while_other_keys_pass() {
    let node = Node::administered().await;
    let app = App::on(&node.url()).await;
    let proxy = Proxy::to(&app.url).await;
    let worker = app.start_via(&proxy.url, r#"monitor = "127.0.0.1:0""#, PER_KEY).await;
    app.send_all(0..20_000, "sleep=200").await;
    app.send(20_000, "ok").await;
    until("the other key is served", async || app.ledger.ids("ok").contains(&20_000)).await;
    let done = app.ledger.count("ok");
    until("the busy key has gone on", async || app.ledger.count("ok") > done + 30).await;

    assert!((19_000..=20_000).contains(&proxy.publishes()), "{} copies", proxy.publishes());
    assert!((2..=3).contains(&app.ledger.most_at_once(&app.queue, Duration::ZERO)));
    let status = app.status().await;
    assert!(status["overflow"].as_u64().unwrap() > 18_000 && status["ready"] == status["overflow"], "{status}");
    let (url, gauge) = (
        format!("http://{}/metrics", worker.monitor().await),
        format!("warrener_queue_depth{{app=\"{}\",vhost=\"/\",queue=\"{}\"}} ", app.name, app.queue),
    );
    let depth = async || get(&url).await.1.lines().find_map(|line| line.strip_prefix(&gauge)?.parse::<u32>().ok());
    until("the metric counts the backlog", async || depth().await > Some(18_000)).await;
}

#[tokio::test]
async fn a_length_limit_still_refuses_the_jobs_of_a_busy_key() {
    let check = async |(kind, settings): (&str, &str)| {
        let app = App::new().await;
        app.client
            .declare(&app.queue, json!({ "x-queue-type": kind, "x-max-length": 500, "x-overflow": "reject-publish" }))
            .await;
        let _worker = app.start(&format!("{PER_KEY}; {settings}")).await;
        let mut accepted = 0;
        for ids in (0..30).map(|round| round * 100..(round + 1) * 100) {
            accepted += app.send_to(&app.queue, ids, "await=go").await;
            // Time in which a worker that took too much could do so.
            sleep(millis(100)).await;
        }
        // A quorum queue refuses late and so overshoots its limit, by an amount that is no doing of the worker's.
        let mut ready = 0;
        until("the queue answers a count", async || {
            ready = app.client.depth(&app.queue).await.unwrap() as usize;
            ready > 0
        })
        .await;
        let taken = accepted - ready;
        // Half the limit in the overflow, and two prefetches.
        assert!(accepted >= 500 && taken <= 250 + 128, "{kind}: the worker took {taken} of {accepted}");
        app.file("go", "");
        app.ledger.await_ids("ok", accepted).await;
    };
    futures_util::future::join_all([("classic", ""), ("quorum", ""), ("classic", "length_limited = true")].map(check))
        .await;
}
