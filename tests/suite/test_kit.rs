//! The test kit: the real executor and scheduler, with no broker and no waiting.

use crate::prelude::*;
use warrener::{
    Backoff, BoxError, Router,
    idempotency::{Claim, Idempotency, MemoryStore, Store},
    testing::TestKit,
};

fn kit(queue: Queue) -> TestKit {
    let ledger = ledger::Ledger::open(tempfile::NamedTempFile::new().unwrap().path().into());
    TestKit::new(Worker::new("app").state(ledger).consume(queue, obey)).unwrap()
}

fn job(id: u64, steps: &str) -> Job {
    Job::new(script(id, steps))
}

fn names(trail: &warrener::testing::Trail) -> Vec<&str> {
    trail.verdicts().into_iter().map(Verdict::name).collect()
}

#[tokio::test(start_paused = true)]
async fn each_verdict_is_reached_with_the_default_settings() {
    let mut kit = kit(Queue::new("q"));
    let trail = kit.run("q", job(1, "retry,hang,defer=5000,unavailable,retry=7200000,retry")).await;
    assert_eq!(names(&trail), ["retry", "retry", "defer", "defer", "retry", "park"]);
    let delays = trail
        .verdicts()
        .into_iter()
        .filter_map(|verdict| if let Verdict::Retry { delay, .. } = verdict { Some(delay.as_secs()) } else { None });
    assert_eq!(Vec::from_iter(delays), [60, 300, 7200]);
    assert_eq!(trail.dead_letter.unwrap().history[1].kind, FailureKind::Timeout);
    assert_eq!(kit.run("q", job(2, "panic")).await.verdicts(), [Verdict::Park(Reason::Panicked)]);
    assert_eq!(kit.run("q", Job::new("{")).await.verdicts(), [Verdict::Park(Reason::Undecodable)]);
}

#[tokio::test]
async fn a_thousand_attempts_keep_the_first_and_the_latest_and_three_days_pass_at_once() {
    let backoff = Backoff::exponential(millis(1000), Duration::from_hours(1));
    let history = kit(Queue::new("q").backoff(backoff.clone().attempts(1000)))
        .run("q", job(1, "retry"))
        .await
        .dead_letter
        .unwrap()
        .history;
    assert_eq!((history.len(), history[0].attempt, history[1].attempt, history[31].attempt), (32, 1, 970, 1000));
    let trail = kit(Queue::new("q").backoff(backoff.attempts(u32::MAX)).give_up_after(Duration::from_hours(72)))
        .run("q", job(1, "retry"))
        .await;
    assert!((70..72).contains(&(trail.elapsed.as_secs() / 3600)));
}

#[tokio::test(start_paused = true)]
async fn the_rate_spaces_jobs_and_its_wait_is_not_part_of_the_timeout() {
    let trails = kit(Queue::new("q").rate(2, millis(60_000)).timeout(millis(100)))
        .run_all("q", (0..4).map(|id| job(id, "sleep=50")))
        .await;
    assert_eq!(
        Vec::from_iter(trails.iter().map(|trail| (trail.elapsed.as_secs(), trail.verdicts()))),
        [0, 30, 60, 90].map(|at| (at, vec![Verdict::Ack]))
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_of_retryable_failures_becomes_an_outage() {
    let trail = kit(Queue::new("q").pause_after(3).give_up_after(Duration::from_hours(24)))
        .run("q", job(1, "retry,retry,retry,retry,ok"))
        .await;
    assert_eq!(names(&trail), ["retry", "retry", "defer", "defer", "ack"]);
}

#[tokio::test]
async fn jobs_with_no_route_or_a_server_of_their_own_are_no_outage() {
    let router =
        Router::by_type().route("hook", async |_: Message<u32>| Err(Failure::unavailable("down").for_this_job()));
    let queue = Queue::new("q").pause_after(2).give_up_after(Duration::from_hours(24));
    let mut kit = TestKit::new(Worker::new("app").consume(queue, router)).unwrap();
    for trail in kit.run_all("q", ["new", "new", "hook", "hook"].map(|kind| Job::new("7").kind(kind))).await {
        assert_eq!(names(&trail), ["retry", "retry", "retry", "park"]);
    }
}

#[tokio::test]
async fn a_batch_that_fails_is_one_failure_of_a_run() {
    let handle = async |_: Vec<Message<i32>>| Err::<(), _>(Failure::retryable("down"));
    let queue = Queue::new("q").jitter(0.0).pause_after(2).give_up_after(Duration::from_mins(3));
    let mut kit = TestKit::new(Worker::new("app").consume_batches(queue, 5, millis(1000), handle)).unwrap();
    for trail in kit.run_all("q", ["1"; 5].map(Job::new)).await {
        assert_eq!(names(&trail)[..2], ["retry", "defer"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_made_of_several_parts_runs_once_and_a_job_without_one_says_so() {
    let mut kit = kit(Queue::new("q").idempotency(Idempotency::new(["/id", "header:tenant"], MemoryStore::new(10))));
    let of = |tenant: &str| job(1, "sleep=100").header("tenant", tenant);
    let trails = kit.run_all("q", [of("a"), of("a"), of("b"), job(1, "ok")]).await;
    assert_eq!(Vec::from_iter(trails.iter().map(names)), [&["ack"][..], &["defer", "duplicate"], &["ack"], &["park"]]);
    assert_has(&trails[3].dead_letter.as_ref().unwrap().error, &["no idempotency key", "header:tenant"]);
    let empty = kit.run("q", Job::new(r#"{"id": {}}"#).header("tenant", "a")).await;
    assert_has(empty.dead_letter.unwrap().error, &["/id is missing or empty"]);
}

/// Its first claim panics before it has a future to give.
struct PanicsOnce(MemoryStore, AtomicUsize);

impl Store for PanicsOnce {
    fn claim(&self, key: &str, holder: &str, lease: Duration) -> impl Future<Output = Result<Claim, BoxError>> {
        assert!(self.1.fetch_add(1, SeqCst) > 0, "not ready");
        self.0.claim(key, holder, lease)
    }

    async fn renew(&self, key: &str, holder: &str, lease: Duration) -> Result<bool, BoxError> {
        self.0.renew(key, holder, lease).await
    }

    async fn complete(&self, key: &str, holder: &str, keep: Duration) -> Result<bool, BoxError> {
        self.0.complete(key, holder, keep).await
    }

    async fn release(&self, key: &str, holder: &str) -> Result<(), BoxError> {
        self.0.release(key, holder).await
    }
}

#[tokio::test]
async fn a_store_that_panics_is_down_and_its_job_is_not_parked() {
    let store = PanicsOnce(MemoryStore::new(10), 0.into());
    let trail = kit(Queue::new("q").idempotency(Idempotency::new("/id", store))).run("q", job(1, "ok")).await;
    assert_eq!(names(&trail), ["defer", "ack"]);
}

#[tokio::test]
async fn only_the_culprit_of_a_batch_is_parked() {
    let handle = async |jobs: Vec<Message<i32>>| {
        assert!(jobs.iter().all(|job| **job != 13));
        if jobs.iter().any(|job| **job == 66) {
            return Err(Failure::permanent("one of them is bad"));
        }
        Ok(Vec::from_iter(
            jobs.iter()
                .map(|job| if **job < 0 && job.attempt() == 1 { Err(Failure::retryable("later")) } else { Ok(()) }),
        ))
    };
    let mut kit = TestKit::new(Worker::new("app").consume_batches(Queue::new("q"), 3, millis(1000), handle)).unwrap();
    let trails = kit.run_all("q", ["1", "13", "2", "x", "-1", "3", "66", "4", "5", "6"].map(Job::new)).await;
    let ends =
        Vec::from_iter(trails.iter().map(|trail| trail.dead_letter.as_ref().map_or("", |letter| &letter.reason)));
    assert_eq!(ends, ["", "panicked", "", "undecodable", "", "", "permanent", "", "", ""]);
    assert_eq!(
        (names(&trails[4]), trails[5].elapsed, trails[9].elapsed),
        (vec!["retry", "ack"], millis(0), millis(1000))
    );
}

#[tokio::test]
async fn a_router_gives_each_type_its_handler_and_retries_an_unknown_one() {
    let router = Router::by_header("__TypeId__")
        .route("Count", async |_: Message<u32>| Ok(()))
        .route("Name", async |_: Message<String>| Ok(()));
    let mut kit = TestKit::new(Worker::new("app").consume(Queue::new("q").backoff([millis(1)]), router)).unwrap();
    let trails = kit.run_all("q", ["Count", "Name", "New"].map(|kind| Job::new("7").header("__TypeId__", kind))).await;
    assert_eq!(Vec::from_iter(trails.iter().map(names)), [&["ack"][..], &["park"], &["retry", "park"]]);
}
