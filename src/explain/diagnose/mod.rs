//! Weighs the causes of a failure against its figures.

mod advice;
mod card;
mod content;
mod notes;

use std::cmp::Reverse;
use std::fmt;

use serde::Serialize;

pub(super) use notes::{notes, notices};

use super::heap::Heap;
use super::log::{Failure, Sign, Source};
use crate::units::Bytes;

/// Why memory ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cause {
    /// The step needs more than there is.
    Capacity,
    /// Enough was free, but not in one piece.
    Fragmentation,
    /// Something else holds part of the card.
    OtherProcess,
    /// The framework was given far less than a card's worth.
    SmallLimit,
    /// A whole data set was copied to the card.
    DatasetOnGpu,
    /// Weights, their gradients or the optimizer's state.
    LargeWeights,
    /// cuDNN found no room for a convolution's scratch space.
    ConvWorkspace,
    /// The same step had run before, so memory piled up.
    GrowthOverTime,
    /// The system's RAM ran out, not the card's.
    HostMemory,
    /// The log doesn't settle it.
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How firmly the log points at a cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    /// It often goes with such a message.
    Possible,
    /// The figures allow it, and it is not the plainest reading.
    Contributes,
    /// What the sums say on their face. Anything firmer explains why they came out so.
    Plain,
    Likely,
    Sure,
}

/// A cause, the arithmetic behind it, and what to do.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Finding {
    pub cause: Cause,
    pub evidence: String,
    pub advice: Vec<&'static str>,
    #[serde(skip)]
    pub batch_helps: Option<bool>,
    #[serde(skip)]
    weight: Weight,
}

/// What a rule makes of a failure.
type Evidence = Option<(Weight, String)>;
type Rule = fn(&Case) -> Evidence;

/// A failure, and the sums that several rules need.
struct Case<'a> {
    failure: &'a Failure,
    heap: &'a Heap,
    /// What the allocator could have had.
    room: Option<u64>,
    /// What was in use, and the request.
    need: Option<u64>,
}

/// Among equal weights, the earlier cause comes first.
const RULES: [(Cause, Rule); 9] = [
    (Cause::DatasetOnGpu, content::dataset),
    (Cause::SmallLimit, card::small_limit),
    (Cause::OtherProcess, card::other_process),
    (Cause::LargeWeights, content::weights),
    (Cause::ConvWorkspace, content::workspace),
    (Cause::GrowthOverTime, content::growth),
    (Cause::Fragmentation, card::fragmentation),
    (Cause::Capacity, card::capacity),
    (Cause::HostMemory, card::commit_limit),
];

/// The likeliest causes: at least one, and at most three.
pub(super) fn findings(failure: &Failure, heap: &Heap) -> Vec<Finding> {
    let need = failure.in_use.zip(failure.requested).map(|(in_use, requested)| in_use + requested);
    let case = Case { failure, heap, room: room(failure), need };
    let finding = |cause, (weight, evidence)| Finding {
        cause,
        evidence,
        advice: advice::advice(cause, failure),
        batch_helps: advice::batch_helps(cause, failure),
        weight,
    };
    if failure.on_host {
        return vec![finding(Cause::HostMemory, (Weight::Sure, host(failure)))];
    }
    let mut findings: Vec<_> = RULES.iter().filter_map(|(cause, rule)| Some(finding(*cause, rule(&case)?))).collect();
    if findings.iter().all(|finding| finding.weight < Weight::Plain) {
        findings.push(finding(Cause::Unknown, (Weight::Plain, unsettled(failure))));
    }
    findings.sort_by_key(|finding| Reverse(finding.weight));
    if findings[0].weight >= Weight::Likely && case.need.is_some() || findings[0].weight == Weight::Sure {
        findings.retain(|finding| finding.weight > Weight::Possible);
    }
    findings.truncate(3);
    findings
}

/// What the allocator could have had, had it all been in one piece.
pub(super) fn room(failure: &Failure) -> Option<u64> {
    let held = failure.reserved.or(failure.in_use);
    let reachable = held.zip(failure.free).map(|(held, free)| held + free);
    let refused_pool = failure.dump.pool.filter(|_| card::was_refused_a_region(failure));
    reachable.into_iter().chain(failure.allowed).min().or(refused_pool).or(failure.limit)
}

/// `part` as a percentage of `whole`.
pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn host(failure: &Failure) -> String {
    match failure.requested {
        Some(bytes) => format!("The request for {} was for the system's RAM, not the card's.", Bytes(bytes)),
        None if failure.has(Sign::ModelCopies) => {
            "Keras prints `Assets written to: ram://` each time that it pickles or copies a model, and it did so \
             over and over. The copies pile up in the system's RAM."
                .to_owned()
        }
        None if failure.has(Sign::SharedMemory) => {
            "The data loader's workers ran out of shared memory (/dev/shm), which is part of the system's RAM."
                .to_owned()
        }
        None if failure.has(Sign::Killed) => {
            "The process was killed from outside. A full card raises an exception; a system or a container that is \
             out of RAM kills."
                .to_owned()
        }
        None => "The error is about the system's RAM, not the card's.".to_owned(),
    }
}

fn unsettled(failure: &Failure) -> String {
    let lacks = match (failure.limit, failure.in_use) {
        _ if failure.has(Sign::Vague) && failure.source == Source::Unknown => {
            return "Lack of memory often causes this error, but so do other faults, and the log gives no figures."
                .to_owned();
        }
        _ if failure.requested.is_none() => "how much was asked for",
        (None, None) => "the limit or how much was in use",
        (None, _) => "the limit",
        (_, None) => "how much was in use",
        _ => return "By the log's own figures the request should have been met.".to_owned(),
    };
    format!("The log does not say {lacks}.")
}
