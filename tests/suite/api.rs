//! The parts of the Rust API that a TOML file cannot reach, on a real broker.

use crate::prelude::*;
use warrener::{BoxError, Broker, Codec, Properties, Raw, Router, classify::ClassifyKnown};

#[tokio::test]
async fn a_publisher_confirms_keeps_order_and_refuses_what_no_queue_gets() {
    let app = App::new().await;
    app.declare(r#"bind = "known.*""#).await;
    let publisher = Publisher::new(&app.name, app.url.as_str()).unwrap();
    // Together, so that returns and confirms are mixed on each channel.
    let keys = Vec::from_iter((0..600).map(|index| if index % 3 == 0 { "unknown" } else { "known.key" }));
    let results = futures_util::future::join_all(keys.iter().map(|&key| publisher.publish(key, Job::new("x")))).await;
    assert!(keys.iter().zip(results).all(
        |(&key, result)| result.err().map(|error| error.kind()) == (key == "unknown").then_some(ErrorKind::Missing)
    ));
    assert_eq!(app.client.take(&app.queue, 400).await[0].properties.delivery_mode(), &Some(2));

    let mut jobs = Vec::from_iter((0..100).map(|number| Job::new(number.to_string())));
    jobs[98] = Job::new("x").message_id("x".repeat(256));
    jobs[99] = Job::new("x").header("big", "x".repeat(200_000));
    assert_eq!(publisher.publish_all(&String::from("known.key"), jobs).await.unwrap_err().jobs, [98, 99]);
    assert!(
        app.client
            .take(&app.queue, 98)
            .await
            .iter()
            .enumerate()
            .all(|(index, job)| job.data == index.to_string().as_bytes())
    );
    let nowhere = publisher.publish(Destination::queue_after(app.another("-none"), millis(500)), Job::new("x")).await;
    assert_eq!(nowhere.unwrap_err().kind(), ErrorKind::Missing);
}

#[tokio::test]
async fn a_handler_publishes_a_delayed_follow_up_and_the_publisher_outlives_a_cut() {
    let app = App::new().await;
    let proxy = Proxy::to(&app.url).await;
    let publisher = Publisher::new(&app.name, proxy.url.as_str()).unwrap();
    let follow_up = async |job: Message<Script>, publisher: Publisher| {
        let to = Destination::queue_after(job.queue(), millis(1000)).routing_key("second");
        publisher.publish(to, Job::new(script(job.id, "ok"))).await.map_err(Failure::retryable)
    };
    let ledger = app.ledger.clone();
    let router = Router::by_routing_key().route("second", move |job| obey(job, ledger.clone())).fallback(follow_up);
    let _worker = Embedded::start(
        app.worker().state(publisher).consume(Queue::new(&app.queue).backoff([millis(250); 3]), router),
    )
    .await;
    for id in 0..2 {
        let sent = ledger::now();
        app.send(id, "").await;
        app.ledger.await_ids("ok", id as usize + 1).await;
        assert!(app.ledger.runs(id)[0].time >= sent + millis(1000));
        assert_eq!(app.ledger.attempts(id), [1]);
        proxy.cut();
    }
}

#[tokio::test]
async fn a_look_up_that_hangs_holds_back_no_delayed_job_for_a_known_queue() {
    let app = App::new().await;
    app.declare("").await;
    let proxy = Proxy::to(&app.url).await;
    let publisher = Publisher::new(&app.name, proxy.url.as_str()).unwrap();
    let publish = |queue: &str| publisher.publish(Destination::queue_after(queue, millis(250)), Job::new("x"));
    publish(&app.queue).await.unwrap();

    proxy.set(Mode::IgnoreNew);
    tokio::select! {
        biased;
        result = publish("unknown") => panic!("the look-up ended first: {result:?}"),
        result = publish(&app.queue) => result.unwrap(),
    }
    app.client.await_depth(&app.queue, 2).await;
}

struct ByHeader;

impl Codec<String> for ByHeader {
    fn decode(&self, body: &[u8], properties: &Properties) -> Result<String, BoxError> {
        Ok(format!("{}:{}", properties.header("schema").ok_or("no schema")?, str::from_utf8(body)?))
    }
}

#[tokio::test]
async fn raw_and_custom_codecs_run_side_by_side_on_an_executor_that_the_application_hands_over() {
    let app = App::new().await;
    let io = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let broker =
        Broker::new(&app.url).executor(&tokio_executor_trait::Tokio::default().with_handle(io.handle().clone()));
    let other = app.another("-raw");
    let worker = app
        .worker()
        .broker(broker)
        .consume(Queue::new(&app.queue).bind("#").codec(ByHeader), async |job: Message<String>| {
            Err(Failure::permanent(job.into_body()))
        })
        .consume(Queue::new(&other).bind("#").codec(Raw), async |job: Message<Vec<u8>>| {
            Err(Failure::permanent(format!("{:?}", *job)))
        });
    let worker = Embedded::start(worker).await;
    assert!(io.metrics().num_alive_tasks() > 0);
    app.client.publish(&app.name, "key", with_headers(json!({ "schema": "v2" })), [b"ab".to_vec()]).await;
    assert_eq!(app.dead(1).await[0].error, "v2:ab");
    assert_eq!(header(&app.client.take(&format!("{other}.dlq"), 1).await[0], "warrener-error").unwrap(), "[97, 98]");
    worker.stop().await.unwrap();
    // lapin's threads may outlive the worker by a moment, and need the runtime until they end.
    std::mem::forget(io);
}

#[tokio::test]
async fn dropping_the_workers_future_stops_it() {
    let app = App::new().await;
    let worker = app.worker().state(app.ledger.clone()).consume(Queue::new(&app.queue), obey);
    let consumers = async |count| {
        until("the count of consumers is right", async || app.client.look(&app.queue).await == Some((0, count))).await
    };
    tokio::select! {
        result = worker.run_until(std::future::pending::<()>()) => panic!("{result:?}"),
        () = consumers(1) => {}
    }
    consumers(0).await;
}

#[tokio::test]
async fn errors_of_sqlx_and_io_are_classified_by_what_they_mean() {
    use FailureKind::*;
    let (db, _) = database().await;
    sqlx::raw_sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").execute(&db).await.unwrap();
    let raise = |condition: &str| format!("DO $$ BEGIN RAISE {condition}; END $$");
    let cases = [
        ("INSERT INTO t VALUES (1)".into(), Permanent),
        ("SELECT 1 / 0".into(), Permanent),
        (raise("'no'"), Permanent),
        ("SELECT * FROM not_yet_migrated".into(), Retryable),
        (raise("deadlock_detected"), Retryable),
        (raise("serialization_failure"), Retryable),
        (raise("query_canceled"), Retryable),
        (raise("too_many_connections"), Unavailable),
        (raise("admin_shutdown"), Unavailable),
        (raise("cannot_connect_now"), Unavailable),
        (raise("disk_full"), Unavailable),
        (raise("read_only_sql_transaction"), Unavailable),
        (raise("connection_failure"), Unavailable),
        (raise("invalid_password"), Unavailable),
        (raise("invalid_catalog_name"), Unavailable),
    ];
    for (statement, kind) in cases {
        assert_eq!(
            sqlx::raw_sql(sqlx::AssertSqlSafe(statement.clone())).execute(&db).await.classify().unwrap_err().kind(),
            kind,
            "{statement}"
        );
    }
    assert_eq!(std::fs::read("/no/such/file").classify().unwrap_err().kind(), Permanent);
    assert_eq!(std::fs::write("/dev/full", "x").classify().unwrap_err().kind(), Unavailable);
    assert_eq!(std::net::TcpStream::connect(free_address()).classify().unwrap_err().kind(), Unavailable);
    let refused = http().get(format!("http://{}/?token=secret", free_address())).send().await.classify().unwrap_err();
    assert!(refused.kind() == Unavailable && !refused.to_string().contains("secret"));
}
