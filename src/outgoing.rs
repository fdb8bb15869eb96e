//! Each kind of copy that is ever sent: where it goes, and with which evidence.

use crate::{
    Job, Verdict,
    evidence::Evidence,
    executor::Report,
    message::Delivery,
    topology::{Names, QueueLayout, ladder},
};
use std::time::Duration;

/// A job with its address.
#[derive(Debug, Clone)]
pub(crate) struct Outgoing {
    pub exchange: String,
    pub routing_key: String,
    pub job: Job,
    /// For a copy, the queue that is to confirm it. A copy must be sent whatever it takes, so its
    /// headers may shrink. A new job is refused instead.
    pub copy_for: Option<String>,
}

impl Outgoing {
    /// Straight to the evidence's queue, through the default exchange.
    pub fn direct(job: &Job, evidence: &Evidence) -> Self {
        Self {
            exchange: String::new(),
            routing_key: evidence.queue.to_string(),
            job: evidence.write(job, false),
            copy_for: Some(evidence.queue.to_string()),
        }
    }

    /// Round the ladder for `wait`, and then to the queue `target`. What the ladder cannot hold
    /// goes in a header.
    pub fn delayed(names: &Names, target: &str, job: &Job, mut evidence: Evidence, wait: Duration) -> Self {
        let route = ladder::Route::new(wait);
        evidence.remaining = route.remaining;
        Self {
            exchange: names.entry(route.first_rung()),
            routing_key: route.routing_key(target),
            job: evidence.write(job, !wait.is_zero()),
            copy_for: Some(if wait.is_zero() { target.to_owned() } else { names.rung_or_return(route.first_rung()) }),
        }
    }
}

/// Makes the copies of one queue's jobs.
#[derive(Debug, Clone)]
pub(crate) struct Copies {
    pub names: Names,
    pub layout: QueueLayout,
}

impl Copies {
    /// The copy that a verdict calls for, if any. One that comes back has `deaths` to its name.
    pub fn for_report(&self, delivery: &Delivery, report: &Report, deaths: u32) -> Option<Outgoing> {
        let evidence = delivery.evidence.after(report.attempt.as_ref()?, report.verdict);
        Some(match report.verdict {
            Verdict::Park(_) => {
                self.via_dead_exchange(self.layout.name.clone(), self.layout.dlq(), delivery, &evidence)
            }
            verdict => self.via_ladder(delivery, Evidence { deaths, ..evidence }, verdict.wait()?),
        })
    }

    /// The job as it is, back in its queue after `wait`, with `deaths` to its name.
    pub fn back(&self, delivery: &Delivery, wait: Duration, deaths: u32) -> Outgoing {
        self.via_ladder(delivery, unchanged(delivery, deaths), wait)
    }

    /// The job as it is, among the suspects, with `deaths` to its name.
    pub fn suspect(&self, delivery: &Delivery, deaths: u32) -> Outgoing {
        self.via_dead_exchange(self.layout.suspects(), self.layout.suspects(), delivery, &unchanged(delivery, deaths))
    }

    fn via_ladder(&self, delivery: &Delivery, evidence: Evidence, wait: Duration) -> Outgoing {
        Outgoing::delayed(&self.names, &self.layout.return_queue(), &delivery.job, evidence, wait)
    }

    fn via_dead_exchange(
        &self,
        routing_key: String,
        queue: String,
        delivery: &Delivery,
        evidence: &Evidence,
    ) -> Outgoing {
        Outgoing {
            exchange: self.names.dead(),
            routing_key,
            job: evidence.write(&delivery.job, false),
            copy_for: Some(queue),
        }
    }
}

fn unchanged(delivery: &Delivery, deaths: u32) -> Evidence {
    Evidence { deaths, parked: None, ..delivery.evidence.clone() }
}
