//! Turns layers into a [`Trace`]: the allocations and frees that a framework makes to run them.

mod pytorch;
mod tensorflow;

use crate::cards::Architecture;
use crate::error::Result;
use crate::graph::Graph;
use crate::network::{Network, Op, Unary};
use crate::run::{Framework, Loss, Run};
use crate::shape::Shapes;
use crate::trace::LayerId;
use crate::trace::Trace;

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
    pub unknown: Vec<(LayerId, String)>,
}

pub(crate) fn trace(job: &Job<'_>, framework: Framework) -> Result<Traced> {
    match framework {
        Framework::Pytorch => pytorch::trace(job),
        Framework::Tensorflow => tensorflow::trace(job),
    }
}

/// The loss that the first output suggests: one channel is a mask or a score, a tanh makes an
/// image, and anything else is taken for class scores.
pub(crate) fn usual_loss(network: &Network, shapes: &Shapes) -> Loss {
    let Some(&output) = network.outputs.first() else { return Loss::Mse };
    let shape = network.tensor(output).shape_in(shapes).unwrap_or_default();
    let last = network.layers.iter().rev().find(|layer| !matches!(layer.op, Op::Reshape | Op::Transpose { .. }));
    match last.map(|layer| &layer.op) {
        Some(Op::Unary(Unary::Tanh)) => Loss::Mse,
        Some(Op::Unary(Unary::Sigmoid)) => Loss::Bce,
        _ if shape.len() < 2 || shape[1] == 1 || shape.last() == Some(&1) => Loss::Bce,
        _ => Loss::CrossEntropy,
    }
}
