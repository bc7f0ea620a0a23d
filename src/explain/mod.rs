//! Reads an out-of-memory log and says why the run died.

mod diagnose;
mod heap;
mod join;
mod log;
pub(crate) mod render;
#[cfg(test)]
mod tests;

use std::io::Read;

use serde::Serialize;

pub use diagnose::Cause;

use crate::error::{Error, Result};
use crate::units::Bytes;
use diagnose::Finding;
use heap::Heap;
use join::Joined;
use log::{Failure, Log, Source};

/// Why a run died. It serializes to the fields of `vramplan explain --format json`.
///
/// The figures are those of the fatal failure; what the log doesn't give is `None`.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The allocation that failed. PyTorch prints the size of the segment, not of the tensor.
    pub requested: Option<Bytes>,
    /// TensorFlow's limit, or the card's total capacity under PyTorch.
    pub limit: Option<Bytes>,
    /// TensorFlow's `InUse`, or PyTorch's allocated figure.
    pub in_use: Option<Bytes>,
    /// The shape of the tensor that could not be allocated.
    pub shape: Option<Vec<u64>>,
    /// The operation that failed, as the framework names it.
    pub op: Option<String>,
    /// The likeliest first, and at most three. Empty if the log holds no failure.
    pub causes: Vec<Cause>,
    /// `None` if the log doesn't settle it.
    pub smaller_batch_helps: Option<bool>,
    framework: Option<&'static str>,
    dtype: Option<String>,
    reserved: Option<Bytes>,
    largest_free: Option<Bytes>,
    in_validation: bool,
    /// The line of the log at which the failure is first reported.
    line: Option<u64>,
    /// Which failure this is, counted from 1, and how many the log holds.
    failure: Option<u64>,
    failures: u64,
    /// One for each cause.
    findings: Vec<Finding>,
    #[serde(flatten)]
    heap: Heap,
    notes: Vec<String>,
    model: Option<Joined>,
    #[serde(skip)]
    record: Option<Failure>,
}

/// Explains the failure that ended the last failing run in a log. The log is streamed, and may be of any size.
pub fn explain(log: impl Read) -> Result<Explanation> {
    Explanation::of(log, None)
}

impl Explanation {
    /// `number` chooses a failure other than the fatal one.
    pub(crate) fn of(input: impl Read, number: Option<u64>) -> Result<Self> {
        let log = log::read(input, number)?;
        let failure = match number {
            None => log.fatal(),
            Some(number) => Some(log.failures.iter().find(|failure| failure.number == number).ok_or_else(|| {
                Error::option(format!("there is no failure {number}: the log holds {}", log.failure_count))
            })?),
        };
        Ok(match failure {
            Some(failure) => Self::new(&log, failure),
            None => Self { notes: diagnose::notices(&log.notices), ..Self::default() },
        })
    }

    fn new(log: &Log, failure: &Failure) -> Self {
        let heap = Heap::of(failure);
        let findings = diagnose::findings(failure, &heap);
        Self {
            requested: failure.requested.map(Bytes),
            limit: failure.limit.map(Bytes),
            in_use: failure.in_use.map(Bytes),
            shape: failure.shape.clone(),
            op: failure.op.clone(),
            causes: findings.iter().map(|finding| finding.cause).collect(),
            smaller_batch_helps: findings.first().and_then(|finding| finding.batch_helps),
            framework: match failure.source {
                Source::Unknown => None,
                Source::Tensorflow => Some("tensorflow"),
                Source::Xla => Some("xla"),
                Source::Pytorch => Some("pytorch"),
                Source::OnnxRuntime => Some("onnxruntime"),
            },
            dtype: failure.dtype.clone(),
            reserved: failure.reserved.map(Bytes),
            largest_free: heap.largest_hole.map(Bytes),
            in_validation: failure.scene.in_validation,
            line: Some(failure.line),
            failure: Some(failure.number),
            failures: log.failure_count,
            notes: diagnose::notes(log, failure),
            findings,
            heap,
            model: None,
            record: Some(failure.clone()),
        }
    }
}
