//! Turns layers into a [`Trace`]: the allocations and frees that a framework makes to run them.

mod tensorflow;
mod trace;

pub(crate) use trace::{Activity, Buffer, BufferId, Event, Kind, Phase, Recorder, Span, Trace};

use crate::graph::Graph;
use crate::recover::Network;
use crate::run::{Loss, Run};
use crate::shape::Shapes;

/// A card's compute capability, which decides the kernels that run on it: 86 is 8.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Architecture(pub u32);

/// Everything that decides a trace.
pub(crate) struct Job<'a> {
    pub graph: &'a Graph,
    pub network: &'a Network,
    pub shapes: &'a Shapes,
    /// The shapes of the validation pass, if the run has one.
    pub validation: Option<&'a Shapes>,
    pub run: &'a Run,
    /// The run's loss, or the one that suits the outputs.
    pub loss: Loss,
    pub architecture: Architecture,
}

/// A trace, and what it rests on.
#[derive(Debug, Default)]
pub(crate) struct Traced {
    pub trace: Trace,
    /// Defaults and guesses, as sentences for the report.
    pub assumptions: Vec<String>,
    /// The share of the peak by which those guesses could fall short.
    pub doubt: f64,
    /// Layers that the framework has no rule for here, each with the reason.
    pub unknown: Vec<(crate::recover::LayerId, String)>,
}
