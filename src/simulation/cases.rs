//! Single cases, each with the figure that it must reach. The numbers are those of the faults in `docs/guarantees.md`.
//!
//! Each is also held to every promise, as any run is.

use super::{
    handlers::id_of,
    scenario::{Behaviour, FOREIGN_EXCHANGE, Fault, JobSpec, Kind, QueueSpec, Scenario, ms, secs},
    seeds::replay,
    world::World,
};
use crate::{
    engine::QueueState,
    format::topology::Source,
    settings::{Backoff, Queue},
};
use std::{ops::Range, time::Duration};

fn run(scenario: Scenario) -> World {
    let mut world = World::new(scenario.clone());
    if let Err(broken) = world.run() {
        panic!("{broken}\n{}", replay(scenario, 40).1);
    }
    world
}

fn queue(index: usize) -> Queue {
    Queue::new(format!("q{index}"))
}

fn classic(queue: Queue) -> QueueSpec {
    QueueSpec { kind: Kind::Classic, ..queue.into() }
}

fn cut(worker: usize) -> Fault {
    Fault::Cut { worker, noticed_after: Duration::ZERO }
}

impl World {
    /// When each of the chosen jobs succeeded.
    fn successes(&self, chosen: impl Fn(&JobSpec) -> bool) -> impl Iterator<Item = Duration> {
        let records = self.scenario.jobs.iter().zip(&self.ledger.jobs);
        records.filter(move |(spec, _)| chosen(spec)).filter_map(|(_, record)| record.succeeded_at)
    }

    #[track_caller]
    fn assert_rate(&self, queue: usize, seconds: Range<u64>, ideal: f64) {
        let done = self.successes(|job| job.queue == queue).filter(|at| seconds.contains(&at.as_secs())).count();
        let rate = done as f64 / (seconds.end - seconds.start) as f64;
        assert!(rate >= ideal * 0.9, "q{queue} ran {rate} jobs a second in {seconds:?}, where the ideal is {ideal}");
    }

    fn copies(&self) -> usize {
        self.ledger.jobs.iter().map(|record| record.copies as usize).sum()
    }

    /// The ids of the dead letters, which must all have this reason.
    fn parked_as(&self, reason: &str) -> Vec<usize> {
        let letters = self.dead_letters();
        assert!(letters.iter().all(|letter| letter.reason == reason), "{letters:#?}");
        std::collections::BTreeSet::from_iter(letters.iter().map(|letter| id_of(&letter.job))).into_iter().collect()
    }

    fn times_said(&self, state: &QueueState) -> usize {
        self.statistics.states.iter().filter(|said| said.3 == *state).count()
    }
}

#[test]
fn fault_16_two_broker_kills_slow_neither_a_classic_backlog_nor_its_neighbour() {
    let mut scenario = Scenario::new([classic(queue(0)), queue(1).into()]);
    scenario.add(20_000, JobSpec::new(0, ms(200)));
    scenario.add(5000, JobSpec::new(1, ms(200)));
    scenario.faults = [5, 15].map(|at| (secs(at), Fault::KillBroker { down: secs(5) })).into();
    let world = run(Scenario { stop_at: Some(secs(45)), ..scenario });
    (0..2).for_each(|queue| world.assert_rate(queue, 24..44, 80.0));
    assert_eq!(world.ledger.runs_alone, 0);
}

#[test]
fn fault_16_a_flagged_backlog_moves_at_the_pace_of_the_work() {
    let mut scenario = Scenario::new([classic(queue(0))]);
    scenario.add(50_000, JobSpec::new(0, ms(200)));
    scenario.faults = vec![(secs(2), Fault::KillBroker { down: secs(3) })];
    let world = run(Scenario { stop_at: Some(secs(20)), ..scenario });
    world.assert_rate(0, 8..20, 80.0);
    assert!(world.statistics.most_suspects <= 32 && world.copies() < 1300, "{} copies", world.copies());
}

#[test]
fn fault_16_a_flagged_backlog_keeps_its_rate_across_workers_and_with_one_job_for_each_key() {
    let mut scenario = Scenario::new([classic(queue(0)), classic(queue(1).per_key("header:tenant", 1))]);
    scenario.add(9000, JobSpec::new(0, ms(200)));
    scenario.jobs.extend((0..9000).map(|index| JobSpec { key: index % 17, ..JobSpec::new(1, ms(200)) }));
    scenario.faults = vec![(secs(2), Fault::KillBroker { down: secs(3) })];
    for workers in [1, 3] {
        let world = run(Scenario { workers, stop_at: Some(secs(30)), ..scenario.clone() });
        world.assert_rate(0, 15..30, 80.0 * workers as f64);
        if workers == 1 {
            world.assert_rate(1, 15..30, 80.0);
        }
    }
}

#[test]
fn fault_16_three_cuts_of_three_workers_slow_no_queue() {
    for gap in [ms(400), secs(3)] {
        let mut scenario = Scenario::new([queue(0).prefetch(256).into(), queue(1).into()]);
        scenario.add(3000, JobSpec::new(0, secs(1)));
        scenario.add(3000, JobSpec::new(1, secs(1)));
        scenario.faults = (0..9).map(|index| (secs(2) + gap * (index / 3), cut(index as usize % 3))).collect();
        let world = run(Scenario { workers: 3, stop_at: Some(secs(40)), ..scenario });
        (0..2).for_each(|queue| world.assert_rate(queue, 18..38, 48.0));
    }
}

#[test]
fn fault_16_two_kills_of_a_worker_that_holds_a_thousand_jobs_do_not_slow_them() {
    let mut scenario = Scenario::new([queue(0).prefetch(1000).into()]);
    scenario.add(1200, JobSpec::new(0, secs(2)));
    scenario.faults = [3, 6].map(|at| (secs(at), Fault::KillWorker(0))).into();
    let world = run(scenario);
    world.assert_rate(0, 10..150, 8.0);
    assert_eq!(world.ledger.runs_alone, 0);
}

#[test]
fn fault_16_retries_that_were_read_in_their_delay_queue_run_at_the_full_rate() {
    let mut scenario = Scenario::new([queue(0).backoff([secs(30)]).jitter(0.0).into()]);
    scenario.add(2000, JobSpec { behaviour: Behaviour::FailsAtFirst(1), ..JobSpec::new(0, ms(200)) });
    scenario.faults = vec![(secs(28), Fault::Read { times: 2 })];
    let world = run(scenario);
    world.assert_rate(0, 31..55, 80.0);
    assert_eq!(world.ledger.runs_alone, 0);
}

#[test]
fn fault_07_ten_fatal_jobs_among_a_thousand_are_parked_after_six_crashes_each_and_no_other() {
    for (kind, is_idempotent) in
        [(Kind::Ours, false), (Kind::AdoptedQuorum, false), (Kind::Classic, false), (Kind::Ours, true)]
    {
        let mut scenario = Scenario::new([QueueSpec { kind, is_idempotent, ..queue(0).into() }]);
        scenario.add(1000, JobSpec::new(0, ms(20)));
        let culprits = Vec::from_iter((37..1000).step_by(100));
        culprits.iter().for_each(|&id| scenario.jobs[id].behaviour = Behaviour::KillsTheProcess);
        let world = run(Scenario { workers: 3, ..scenario });
        assert_eq!(world.parked_as("crashed"), culprits, "{kind:?}");
        assert!(culprits.iter().all(|&id| world.ledger.jobs[id].kills <= 6), "{kind:?}");
    }
}

#[test]
fn fault_07_quarantined_jobs_cost_another_queue_under_a_tenth_and_wait_out_long_jobs_and_slow_rates() {
    for slow in [queue(0), queue(0).rate(1, secs(8))] {
        let mut scenario = Scenario::new([slow.into(), queue(1).into()]);
        scenario.add(8, JobSpec::new(0, secs(1)));
        scenario.add(2000, JobSpec { published_at: secs(3), ..JobSpec::new(1, secs(2)) });
        scenario.faults = (1..=4).map(|kill| (ms(600) * kill, Fault::KillWorker(0))).collect();
        let world = run(scenario);
        assert!(world.ledger.runs_alone > 0 && world.dead_letters().is_empty());
        world.assert_rate(1, 14..240, 8.0);
    }
}

#[test]
fn fault_17_jobs_that_stay_unavailable_are_parked_and_the_others_keep_their_rate() {
    let layouts: [(&str, Vec<usize>); 3] = [
        ("spread", (50..2000).step_by(200).collect()),
        ("in a row", (0..10).collect()),
        ("every other", (0..800).step_by(2).collect()),
    ];
    for ((layout, bad), concurrency) in layouts.iter().flat_map(|layout| [(layout, 1), (layout, 16)]) {
        let mut scenario = Scenario::new([queue(0).concurrency(concurrency).backoff([secs(5); 2]).into()]);
        scenario.add(2000, JobSpec::new(0, ms(200)));
        for &id in bad {
            scenario.jobs[id] = JobSpec { behaviour: Behaviour::Unavailable, ..JobSpec::new(0, ms(1)) };
        }
        let world = run(scenario);
        world.assert_rate(0, 0..19, 5.0 * concurrency as f64);
        assert_eq!((&world.parked_as("exhausted"), world.times_said(&QueueState::Outage)), (bad, 0), "{layout}");
    }
}

#[test]
fn fault_17_a_job_that_stays_unavailable_is_parked_among_jobs_that_take_minutes() {
    let mut scenario = Scenario::new([queue(0).backoff(Backoff::none()).into()]);
    scenario.add(1, JobSpec { behaviour: Behaviour::Unavailable, ..JobSpec::new(0, ms(1)) });
    scenario.jobs.extend((1..5).map(|at| JobSpec { published_at: secs(at * 50), ..JobSpec::new(0, secs(120)) }));
    assert_eq!(run(Scenario { stop_at: Some(secs(200)), ..scenario }).parked_as("exhausted"), [0]);
}

#[test]
fn fault_17_one_unavailable_job_takes_no_batch_to_the_dlq_with_it() {
    let mut batched = QueueSpec::from(queue(0).backoff(Backoff::none()));
    (batched.settings.limits.batch_size, batched.settings.limits.batch_wait) = (10, ms(50));
    let mut scenario = Scenario::new([batched]);
    scenario.add(2000, JobSpec::new(0, ms(200)));
    scenario.jobs[5].behaviour = Behaviour::Unavailable;
    assert_eq!(run(scenario).parked_as("exhausted"), [5]);
}

#[test]
fn fault_17_a_true_outage_gets_few_calls_spends_no_attempt_and_leaves_the_worker_ready() {
    for jobs in [1, 3, 10_000] {
        let mut scenario = Scenario::new([queue(0).backoff(Backoff::none()).into()]);
        scenario.add(jobs, JobSpec::new(0, ms(10)));
        scenario.faults = vec![(Duration::ZERO, Fault::Outage { queue: 0, lasts: secs(60) })];
        let world = run(scenario);
        let failed_calls = world.ledger.jobs.iter().map(|record| record.runs - 1).sum::<u32>();
        assert!((5..100).contains(&failed_calls), "{failed_calls} calls for {jobs} jobs");
        assert_eq!((world.dead_letters().len(), world.times_said(&QueueState::Outage)), (0, usize::from(jobs > 1)));
        assert!(
            world.statistics.states.iter().all(|(_, _, _, state, is_ready)| *is_ready || *state != QueueState::Outage)
        );
    }
}

#[test]
fn fault_17_a_worker_reports_no_outage_once_another_has_run_the_jobs() {
    for jobs in [1, 100] {
        let mut scenario = Scenario::new([queue(0).into()]);
        scenario.add(jobs, JobSpec::new(0, ms(10)));
        scenario.add(1, JobSpec { published_at: secs(15), ..JobSpec::new(0, ms(10)) });
        let pause = |worker, lasts| Fault::Pause { worker, queue: 0, lasts };
        scenario.faults = vec![
            (Duration::ZERO, Fault::Outage { queue: 0, lasts: ms(500) }),
            (ms(2), pause(1, ms(500))),
            (ms(500), pause(0, secs(3))),
        ];
        let world = run(Scenario { workers: 2, stop_at: Some(secs(14)), ..scenario });
        assert_eq!(world.successes(|_| true).count(), jobs);
        assert!(
            world
                .workers
                .iter()
                .all(|worker| worker.process.as_ref().unwrap().states == [(QueueState::Consuming, true)])
        );
    }
}

#[test]
fn fault_17_waiting_for_a_dead_workers_lease_does_not_age_a_job() {
    let mut scenario = Scenario::new([QueueSpec { is_idempotent: true, ..queue(0).give_up_after(secs(20)).into() }]);
    scenario.add(16, JobSpec::new(0, secs(5)));
    scenario.faults = vec![(secs(1), Fault::KillWorker(0))];
    assert_eq!(run(scenario).successes(|_| true).count(), 16);
}

fn busy_key(queue: QueueSpec) -> Scenario {
    Scenario::new([QueueSpec {
        settings: Queue { settings: queue.settings, codec: () }.per_key("header:tenant", 2).settings,
        ..queue
    }])
}

#[test]
fn fault_18_a_busy_key_is_copied_once_runs_at_its_limit_stays_countable_and_delays_no_other() {
    let mut scenario = busy_key(queue(0).into());
    scenario.add(20_000, JobSpec::new(0, ms(200)));
    scenario.jobs.extend((1..50).map(|key| JobSpec {
        key,
        published_at: secs(10 + u64::from(key)),
        ..JobSpec::new(0, ms(200))
    }));
    let world = run(Scenario { stop_at: Some(secs(90)), ..scenario });
    let done = world.successes(|job| job.key == 0).count();
    assert!(world.copies() <= 20_000 && done >= 880, "{} copies, and {done} done", world.copies());
    assert!(world.ready(0, Source::Overflow) + done >= 20_000 - 128);
    let mut others = world.scenario.jobs.iter().zip(&world.ledger.jobs).skip(20_000);
    assert!(others.all(|(spec, record)| record.succeeded_at.unwrap() < spec.published_at + ms(250)));
}

#[test]
fn fault_18_a_length_limit_still_refuses_the_jobs_of_a_busy_key() {
    for limited in [queue(0), queue(0).length_limited()] {
        let mut scenario = busy_key(QueueSpec { max_length: Some(500), ..classic(limited) });
        scenario
            .jobs
            .extend((0..7000).map(|index| JobSpec { published_at: ms(index * 10), ..JobSpec::new(0, ms(200)) }));
        let world = run(Scenario { stop_at: Some(secs(70)), ..scenario });
        let unfinished = 7000 - world.statistics.refused - world.successes(|_| true).count();
        assert!(unfinished <= 500 + 250 + 128, "{unfinished} jobs were accepted and wait");
    }
}

#[test]
fn fault_18_a_slow_keys_backlog_does_not_hold_up_a_quick_keys_behind_it() {
    for (slow, workers) in [(secs(1), 1), (secs(200), 1), (secs(200), 3)] {
        let mut scenario = busy_key(queue(0).into());
        scenario.add(2000, JobSpec::new(0, slow));
        scenario.add(500, JobSpec { key: 1, published_at: secs(5), ..JobSpec::new(0, ms(40)) });
        let world = run(Scenario { workers, stop_at: Some(secs(40)), ..scenario });
        assert_eq!(world.successes(|job| job.key == 1).count(), 500, "{slow:?}");
        assert!(world.copies() <= 2500 * (1 + workers), "{} copies", world.copies());
    }
}

#[test]
fn fault_19_a_binding_that_cannot_be_made_stops_no_queue_and_floods_no_broker() {
    let mut scenario = Scenario::new([queue(0).bind_to(FOREIGN_EXCHANGE, "sent").into(), queue(1).into()]);
    (0..2).for_each(|queue| scenario.add(5000, JobSpec::new(queue, ms(200))));
    scenario.faults = vec![(secs(2), Fault::DeleteForeignExchange { lasts: secs(50) }), (secs(3), cut(0))];
    let world = run(scenario);
    (0..2).for_each(|queue| world.assert_rate(queue, 5..50, 80.0));
    assert!(world.statistics.declarations < 70, "{} declarations", world.statistics.declarations);
    let says_why = |state: &QueueState| matches!(state, QueueState::Hindered(why) if why.contains(FOREIGN_EXCHANGE));
    assert!(world.statistics.states.iter().any(|(_, _, queue, state, _)| *queue == 0 && says_why(state)));
}

#[test]
fn fault_19_a_large_job_that_fails_over_a_slow_link_is_parked_once_even_across_a_deploy() {
    let mut scenario = Scenario::new([queue(0).into()]);
    scenario.add(1, JobSpec { behaviour: Behaviour::Permanent, bytes: 3_000_000, ..JobSpec::new(0, ms(10)) });
    let slow = Fault::SlowLink { worker: 0, bytes_a_second: 250_000, lasts: secs(60) };
    scenario.faults = vec![(Duration::ZERO, slow), (secs(13), Fault::Deploy(0))];
    let world = run(scenario);
    assert_eq!((world.dead_letters().len(), world.ledger.jobs[0].runs), (1, 1));
}

#[test]
fn fault_01_a_worker_has_its_rate_back_within_three_seconds_of_the_broker() {
    let mut scenario = Scenario::new([queue(0).into()]);
    scenario.add(2000, JobSpec::new(0, ms(200)));
    scenario.faults = vec![(secs(2), Fault::KillBroker { down: secs(100) })];
    run(scenario).assert_rate(0, 105..120, 80.0);
}

#[test]
fn fault_07_lost_connections_convict_no_job_whose_copy_is_held_or_that_runs_for_long() {
    let mut scenario = Scenario::new([queue(0).into()]);
    scenario.add(1, JobSpec { behaviour: Behaviour::Permanent, ..JobSpec::new(0, ms(10)) });
    scenario.add(1, JobSpec::new(0, secs(10)));
    scenario.faults = (1..=12).map(|at| (secs(at * 2), cut(0))).collect();
    scenario.faults.push((Duration::ZERO, Fault::HungDlq { queue: 0, lasts: secs(30) }));
    let world = run(scenario);
    assert_eq!((world.parked_as("permanent"), world.ledger.runs_alone), (vec![0], 0));
}

#[test]
fn fault_07_a_fatal_job_keeps_its_crashes_behind_a_busy_key() {
    let mut scenario = busy_key(queue(0).into());
    scenario.add(300, JobSpec::new(0, ms(200)));
    scenario.jobs[100].behaviour = Behaviour::KillsTheProcess;
    let world = run(scenario);
    assert_eq!(world.parked_as("crashed"), [100]);
    assert!(world.ledger.jobs[100].kills <= 6);
}

#[test]
fn fault_10_a_handler_that_outlasts_the_grace_is_dropped_and_its_job_does_not_look_like_a_crash() {
    let mut scenario = Scenario::new([queue(0).into()]);
    scenario.add(1, JobSpec::new(0, secs(40)));
    scenario.faults = (0..8).map(|deploy| (secs(1 + deploy * 30), Fault::Deploy(0))).collect();
    let world = run(scenario);
    assert_eq!((world.ledger.jobs[0].runs, world.ledger.jobs[0].copies, world.ledger.runs_alone), (9, 8, 0));
    assert_eq!(world.successes(|_| true).next().unwrap().as_secs(), 211 + 25 + 40);
}

#[test]
fn fault_21_a_retry_passes_jobs_of_a_lower_priority_and_no_job_of_a_higher() {
    for queue in [classic(queue(0).priorities(9)), queue(0).into()] {
        let mut scenario = Scenario::new([queue]);
        (scenario.queues[0].settings.limits.concurrency, scenario.queues[0].settings.policy.backoff) =
            (1, [secs(1)].into());
        let job = |priority| JobSpec { priority: Some(priority), ..JobSpec::new(0, ms(100)) };
        scenario.add(1, JobSpec { behaviour: Behaviour::FailsAtFirst(1), ..job(7) });
        scenario.add(30, JobSpec { published_at: ms(50), ..job(9) });
        scenario.add(60, job(5));
        let world = run(scenario);
        let done = |priority| Vec::from_iter(world.successes(|job| job.priority == Some(priority)));
        assert!(
            done(9).iter().all(|&at| at < done(7)[0]) && done(5).iter().filter(|&&at| at < done(7)[0]).count() <= 1
        );
    }
}

#[test]
fn fault_21_a_single_active_consumer_keeps_the_order_through_deploys_kills_and_pauses() {
    for (kind, prefetch) in [(Kind::Ours, 1), (Kind::Ours, 20), (Kind::Classic, 1), (Kind::Classic, 20)] {
        let mut scenario = Scenario::new([QueueSpec {
            kind,
            ..queue(0).single_active_consumer().concurrency(1).prefetch(prefetch).into()
        }]);
        scenario.add(300, JobSpec::new(0, ms(300)));
        let pause = Fault::Pause { worker: 0, queue: 0, lasts: secs(3) };
        scenario.faults = vec![(secs(10), Fault::Deploy(0)), (secs(30), Fault::KillWorker(1)), (secs(50), pause)];
        let world = run(Scenario { workers: 2, ..scenario });
        assert!(world.successes(|_| true).is_sorted(), "{kind:?} with a prefetch of {prefetch}");
    }
}

#[test]
fn fault_26_a_worker_that_joins_has_its_share_within_three_seconds() {
    let turning_slow = (queue(0), 20_000, 1);
    for (queue, quick, keys) in
        [turning_slow, (queue(0).per_key("header:tenant", 1), 0, 100), (queue(0).per_key("header:tenant", 1), 0, 4)]
    {
        let mut scenario = Scenario::new([queue.into()]);
        scenario.add(quick, JobSpec::new(0, Duration::from_micros(100)));
        scenario
            .jobs
            .extend((0..860).map(|index| JobSpec { key: (index + index / 5) % keys, ..JobSpec::new(0, secs(1)) }));
        scenario.faults = vec![(ms(2), Fault::Pause { worker: 1, queue: 0, lasts: secs(2) })];
        let world = run(Scenario { workers: 2, stop_at: Some(secs(16)), ..scenario });
        world.assert_rate(0, 6..16, if keys == 4 { 8.0 } else { 32.0 });
        assert!(world.statistics.most_suspects == 0 && world.copies() <= 860, "{} copies", world.copies());
    }
}

#[test]
fn fault_26_quick_jobs_are_read_ahead_and_a_deploy_returns_none_of_them() {
    let mut scenario = Scenario::new([classic(queue(0))]);
    scenario.add(50_000, JobSpec::new(0, Duration::from_micros(500)));
    scenario.faults = vec![(ms(500), Fault::Deploy(0))];
    let world = run(scenario);
    // With a prefetch of 16, the round trips alone would take longer.
    assert!(world.successes(|_| true).max() < Some(ms(2400)));
    assert_eq!(world.copies(), 0);
}

#[test]
fn fault_26_restarts_keep_each_keys_order() {
    for (kind, takes) in [(Kind::Classic, ms(1)), (Kind::Classic, ms(300)), (Kind::Ours, ms(300))] {
        let mut scenario = Scenario::new([QueueSpec { kind, ..queue(0).per_key("header:tenant", 1).into() }]);
        scenario.jobs.extend(
            (0..if takes == ms(1) { 20_000 } else { 600 })
                .map(|index| JobSpec { key: index % 4, ..JobSpec::new(0, takes) }),
        );
        scenario.faults = (1..=8).map(|deploy| (ms(1300) * deploy, Fault::Deploy(0))).collect();
        let world = run(scenario);
        assert!((0..4).all(|key| world.successes(|job| job.key == key).is_sorted()), "{kind:?} {takes:?}");
    }
}

#[test]
fn fault_26_a_stop_just_after_another_keeps_each_keys_order() {
    let stops = [Fault::Deploy(0), Fault::FleetPause { queue: 0, lasts: ms(400), is_timed: false }];
    for (first, second) in stops.into_iter().flat_map(|first| stops.map(|second| (first, second))) {
        for gap in (1..=14).map(|step| ms(150) * step) {
            let mut scenario = Scenario::new([queue(0).per_key("header:tenant", 1).into()]);
            scenario.jobs.extend((0..600).map(|index| JobSpec { key: index % 4, ..JobSpec::new(0, ms(30)) }));
            scenario.faults = vec![(secs(2), first), (secs(2) + gap, second)];
            let world = run(scenario);
            let is_in_order = (0..4).all(|key| world.successes(|job| job.key == key).is_sorted());
            assert!(is_in_order, "{first:?}, and {second:?} after {gap:?}");
        }
    }
}

#[test]
fn fault_26_a_worker_that_is_alone_keeps_each_keys_order_while_it_reads_past_a_slow_key() {
    let mut scenario = Scenario::new([queue(0).per_key("header:tenant", 1).into()]);
    let takes = |index| if index == 0 { secs(20) } else { ms(10) };
    scenario.jobs.extend((0..800).map(|index| JobSpec { key: index % 4, ..JobSpec::new(0, takes(index)) }));
    let world = run(scenario);
    assert!((0..4).all(|key| world.successes(|job| job.key == key).is_sorted()));
    assert_eq!(world.copies(), 0);
}

/// Ten workers, of which one is killed or deployed every five seconds. Gives the jobs that succeed in a minute.
fn under_shared_limits(queue: Queue, keys: u32, takes: Duration) -> f64 {
    let mut scenario = Scenario::new([queue.shared_limits("redis://model").into()]);
    (scenario.workers, scenario.stop_at) = (10, Some(secs(65)));
    scenario.jobs.extend((0..8000).map(|index| JobSpec { key: index % keys, ..JobSpec::new(0, takes) }));
    let fault = |turn: usize| {
        if turn.is_multiple_of(2) { Fault::KillWorker(turn * 3 % 10) } else { Fault::Deploy(turn * 3 % 10) }
    };
    scenario.faults.extend((1..13).map(|turn| (secs(5 * turn as u64), fault(turn))));
    run(scenario).successes(|_| true).filter(|at| (secs(5)..secs(65)).contains(at)).count() as f64
}

#[test]
fn ten_workers_that_are_killed_keep_to_each_shared_limit_and_reach_nine_tenths_of_it() {
    for (limit, done, most) in [
        ("rate", under_shared_limits(queue(0).rate(10, secs(1)), 1, ms(20)), 600.0),
        ("high rate", under_shared_limits(queue(0).rate(100, secs(1)), 1, ms(20)), 6000.0),
        ("concurrency", under_shared_limits(queue(0).per_key("header:tenant", 2), 3, ms(100)), 3600.0),
        (
            "rate for each key",
            under_shared_limits(queue(0).per_key("header:tenant", 2).per_key_rate(2, secs(1)), 3, ms(20)),
            360.0,
        ),
    ] {
        assert!((0.9..=1.01).contains(&(done / most)), "{limit}: {done} of {most}");
    }
}

#[test]
fn no_job_starts_or_spends_an_attempt_while_the_store_of_its_limits_is_down() {
    let mut scenario = Scenario::new([queue(0).rate(20, secs(1)).shared_limits("redis://model").into()]);
    scenario.workers = 2;
    scenario.add(300, JobSpec::new(0, ms(10)));
    scenario.faults.push((secs(5), Fault::LimitStoreOutage { lasts: secs(20), forgets: true }));
    let world = run(scenario);
    assert_eq!(world.successes(|_| true).filter(|at| (secs(6)..secs(25)).contains(at)).count(), 0);
    assert!(world.successes(|_| true).any(|at| (secs(25)..secs(27)).contains(&at)));
    assert!(
        world
            .statistics
            .states
            .iter()
            .any(|(at, .., state, is_ready)| *at < secs(7) && *state == QueueState::Outage && *is_ready)
    );
}

#[test]
fn a_pause_holds_through_kills_of_the_workers_and_the_broker_and_ends_on_time() {
    let mut scenario = Scenario::new([queue(0).into(), queue(1).into()]);
    scenario.workers = 2;
    (0..2).for_each(|queue| scenario.add(3000, JobSpec::new(queue, ms(300))));
    scenario.faults.extend([
        (secs(3), Fault::FleetPause { queue: 0, lasts: secs(20), is_timed: true }),
        (secs(6), Fault::KillWorker(0)),
        (secs(9), Fault::KillBroker { down: secs(2) }),
    ]);
    let world = run(scenario);
    let during =
        |queue, span: Range<Duration>| world.successes(|job| job.queue == queue).filter(|at| span.contains(at)).count();
    assert_eq!(during(0, ms(3400)..secs(23)), 0);
    assert!(during(0, secs(23)..secs(24)) > 50 && during(1, secs(15)..secs(23)) > 500);
}
