//! What is on the card at one moment of a step, and whose it is.

use std::ops::Range;

use serde::Serialize;

use super::outcome::Outcome;
use crate::allocator::Failure;
use crate::model::Step;
use crate::trace::{Activity, Buffer, BufferId, Event, Kind, LayerId, Phase, Trace};
use crate::units::{Bytes, DType, spell};

/// A place in the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Moment {
    /// Counted from 1; 0 is the setup.
    pub step: u32,
    pub phase: &'static str,
    pub layer: Option<String>,
    /// The framework's name for the operation.
    pub operation: Option<&'static str>,
}

/// The kinds of buffer as reports group them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Weights,
    Optimizer,
    Gradients,
    Inputs,
    Activations,
    Workspace,
}

impl Part {
    pub const ALL: [Self; 6] =
        [Self::Weights, Self::Optimizer, Self::Gradients, Self::Inputs, Self::Activations, Self::Workspace];

    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Weight => Self::Weights,
            Kind::Optimizer => Self::Optimizer,
            Kind::Gradient => Self::Gradients,
            Kind::Input => Self::Inputs,
            Kind::Activation | Kind::ActivationGradient => Self::Activations,
            Kind::Temporary | Kind::Workspace => Self::Workspace,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Weights => "weights",
            Self::Optimizer => "optimizer",
            Self::Gradients => "gradients",
            Self::Inputs => "inputs",
            Self::Activations => "activations",
            Self::Workspace => "workspace",
        }
    }

    /// Whether its size is the same at every batch.
    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Weights | Self::Optimizer | Self::Gradients)
    }
}

/// What the peak is made of: each part by name. The parts add up to the `device` peak.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Breakdown(pub Vec<(&'static str, Bytes)>);

impl Serialize for Breakdown {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

pub(super) fn phase_of(activity: Activity) -> &'static str {
    match activity.phase {
        Phase::Setup => "setup",
        Phase::Data => "data",
        Phase::Forward if is_compiled(activity) => "compiled",
        Phase::Forward => "forward",
        Phase::Loss => "loss",
        Phase::Backward => "backward",
        Phase::Optimizer => "optimizer",
        Phase::Validation => "validation",
    }
}

/// Whether XLA runs the whole step as one operation. The trace then shows what its one block holds
/// when it is fullest, and says nothing of the order.
pub(super) fn is_compiled(activity: Activity) -> bool {
    activity.operation == "XlaLaunch"
}

/// Each activity of a trace, with its events.
pub(super) fn spans(trace: &Trace) -> impl Iterator<Item = (Activity, Range<usize>)> {
    let ends = trace.spans.iter().skip(1).map(|span| span.first_event).chain([trace.events.len()]);
    trace.spans.iter().zip(ends).map(|(span, end)| (span.activity, span.first_event..end))
}

/// `output 1x64x512x512`. A block of bytes has no shape worth giving.
pub(super) fn what(buffer: &Buffer) -> String {
    match (buffer.dtype, buffer.shape.len()) {
        (DType::Uint8, 1) => buffer.role.to_owned(),
        _ => format!("{} {}", buffer.role, spell(&buffer.shape)),
    }
}

pub(super) fn layer_name(step: &Step, layer: Option<LayerId>) -> Option<String> {
    layer.map(|layer| step.network.layer(layer).name.clone())
}

impl Outcome {
    /// The buffers that hold memory just after `event`, in the order of their allocation.
    pub(crate) fn alive_at(&self, event: usize) -> Vec<BufferId> {
        self.alive_after(event + 1, &self.replay.refused)
    }

    pub(crate) fn alive_at_failure(&self, failure: &Failure) -> Vec<BufferId> {
        self.alive_after(failure.event, &self.refused_before_failure)
    }

    fn alive_after(&self, events: usize, refused: &[BufferId]) -> Vec<BufferId> {
        let trace = &self.step.trace;
        let mut alive = vec![false; trace.buffers.len()];
        for &event in trace.events.iter().take(events) {
            match event {
                Event::Allocate(id) => alive[id] = trace.buffer(id).bytes > 0,
                Event::Free(id) => alive[id] = false,
            }
        }
        for id in refused {
            alive[id] = false;
        }
        (0..).map(BufferId::new).zip(alive).filter_map(|(id, alive)| alive.then_some(id)).collect()
    }

    pub(crate) fn alive_at_peak(&self) -> Vec<BufferId> {
        self.alive_at(self.replay.peak_event)
    }

    pub(crate) fn moment(&self, event: usize) -> Moment {
        let activity = self.step.trace.activity_at(event);
        Moment {
            step: activity.step,
            phase: phase_of(activity),
            layer: layer_name(&self.step, activity.layer.filter(|_| !is_compiled(activity))),
            operation: Some(activity.operation).filter(|operation| !operation.is_empty()),
        }
    }

    pub(super) fn breakdown(&self, alive: &[BufferId]) -> Breakdown {
        let mut sums = [0; Part::ALL.len()];
        for buffer in alive.iter().map(|&id| self.step.trace.buffer(id)) {
            sums[Part::of(buffer.kind) as usize] += buffer.bytes;
        }
        let slack = self.peak.reserved.0.saturating_sub(sums.iter().sum());
        let outside = [("slack", Bytes(slack)), ("context", Bytes(self.peak.device.0 - self.peak.reserved.0))];
        Breakdown(Part::ALL.iter().map(|&part| (part.name(), Bytes(sums[part as usize]))).chain(outside).collect())
    }
}
