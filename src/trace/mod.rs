//! The allocations and frees of a run, in order. Every report is a view of a [`Trace`].

use crate::index::typed_index;
mod sites;

pub(crate) use sites::{Block, BlockId, LayerId};

use crate::error::{Error, Result};
use crate::units::{Bytes, DType, Dims, spell};

/// The most that a whole trace may allocate. Below it, sums and roundings of sizes cannot overflow.
const MOST_BYTES: u64 = 1 << 62;

typed_index! {
    /// An index into [`Trace::buffers`].
    BufferId
}

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    /// Parameters and buffers, with their low-precision and averaged copies.
    Weight,
    /// The gradients of parameters, and buckets of them.
    Gradient,
    /// The optimizer's state and its temporaries.
    Optimizer,
    /// Inputs, targets and data sets.
    Input,
    /// What the forward pass and the loss compute.
    Activation,
    /// The gradient of an activation.
    ActivationGradient,
    /// A layout copy or another temporary that a kernel cannot do without.
    Temporary,
    /// A library's scratch space. If it is refused, the kernel takes a slower way and the run goes on.
    Workspace,
}

impl Kind {
    /// Whether it counts towards the `tensors` peak, below which no run can go.
    pub fn is_tensor(self) -> bool {
        !matches!(self, Self::Temporary | Self::Workspace)
    }
}

/// One request to the allocator.
#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    /// As requested, before any rounding. It may be 0.
    pub bytes: u64,
    pub kind: Kind,
    pub shape: Dims,
    pub dtype: DType,
    /// What it is to its layer: `output`, `max-pool indices`, `first moment`.
    pub role: &'static str,
    /// The layer that made it, or whose parameter it belongs to.
    pub layer: Option<LayerId>,
    /// The first layer that keeps it for the backward pass, and so the last to let go of it.
    pub saved_by: Option<LayerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Allocate(BufferId),
    Free(BufferId),
}

/// The part of a step that is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Moving the model to the card, before the first step.
    #[default]
    Setup,
    /// Uploading a batch and clearing gradients.
    Data,
    Forward,
    Loss,
    Backward,
    Optimizer,
    Validation,
}

/// What the framework is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    /// Counted from 1; 0 is the setup.
    pub step: u32,
    pub phase: Phase,
    pub layer: Option<LayerId>,
    /// The framework's own name for the operation: `convolution_backward`, `Conv2DBackpropInput`.
    pub operation: &'static str,
}

/// The events from `first_event` up to the next span's belong to one activity. No span is empty.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub first_event: usize,
    pub activity: Activity,
}

/// A run from an empty card through its first few steps. What lasts, such as weights, is never freed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    /// In the order of their allocation.
    pub buffers: Vec<Buffer>,
    pub events: Vec<Event>,
    pub spans: Vec<Span>,
}

impl Trace {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id]
    }

    /// An event's buffer, and whether it is allocated or else freed.
    pub fn change(&self, event: Event) -> (&Buffer, bool) {
        match event {
            Event::Allocate(id) => (self.buffer(id), true),
            Event::Free(id) => (self.buffer(id), false),
        }
    }

    /// The most bytes that are alive at once, workspaces aside, and the first event after which they are.
    pub fn fullest(&self) -> (u64, usize) {
        let (mut live, mut fullest) = (0, (0, 0));
        for (index, &event) in self.events.iter().enumerate() {
            let (buffer, allocated) = self.change(event);
            if buffer.kind != Kind::Workspace {
                live = if allocated { live + buffer.bytes } else { live - buffer.bytes };
            }
            if live > fullest.0 {
                fullest = (live, index);
            }
        }
        fullest
    }

    /// What was running at an event.
    pub fn activity_at(&self, event: usize) -> Activity {
        let after = self.spans.partition_point(|span| span.first_event <= event);
        self.spans[..after].last().map(|span| span.activity).unwrap_or_default()
    }
}

/// A place in a trace that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    event: usize,
    buffer: usize,
}

impl Mark {
    /// Whether a buffer was allocated after this place.
    pub fn precedes(self, id: BufferId) -> bool {
        id.index() >= self.buffer
    }
}

/// Writes a [`Trace`].
#[derive(Debug, Default)]
pub(crate) struct TraceWriter {
    trace: Trace,
    total_bytes: u64,
    /// What the next events belong to.
    pub activity: Activity,
}

impl TraceWriter {
    /// With room for a number of buffers, as growing a large trace costs as much as writing it.
    pub fn with_room(buffers: usize) -> Self {
        let trace = Trace {
            buffers: Vec::with_capacity(buffers),
            events: Vec::with_capacity(2 * buffers),
            spans: Vec::with_capacity(buffers),
        };
        Self { trace, ..Self::default() }
    }

    /// Allocates a dense tensor for the current layer. An overflow is reported by [`Self::finish`].
    pub fn allocate(&mut self, shape: &[u64], dtype: DType, kind: Kind, role: &'static str) -> BufferId {
        let bytes = Bytes::of(shape, dtype).map_or(u64::MAX, |bytes| bytes.0);
        self.total_bytes = self.total_bytes.saturating_add(bytes);
        let id = BufferId::new(self.trace.buffers.len());
        let (shape, layer) = (Dims::from_slice(shape), self.activity.layer);
        self.trace.buffers.push(Buffer { bytes, kind, shape, dtype, role, layer, saved_by: None });
        self.record(Event::Allocate(id));
        id
    }

    pub fn free(&mut self, id: BufferId) {
        self.record(Event::Free(id));
    }

    pub fn buffer_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.trace.buffers[id]
    }

    pub fn mark(&self) -> Mark {
        Mark { buffer: self.trace.buffers.len(), event: self.trace.events.len() }
    }

    /// Appends the events from `start` to `end` again as the next step, with buffers of their own, which is
    /// much quicker than running it. `inherited` lists the buffers of the step before, in the order of
    /// the places where the copy frees them. Returns how much higher the copy's ids are.
    pub fn repeat(&mut self, (start, end): (Mark, Mark), inherited: &[(Mark, BufferId)], step: u32) -> usize {
        let Trace { buffers, events, spans } = &mut self.trace;
        let shift = buffers.len() - start.buffer;
        buffers.extend_from_within(start.buffer..end.buffer);
        self.total_bytes = buffers[start.buffer..end.buffer]
            .iter()
            .fold(self.total_bytes, |sum, buffer| sum.saturating_add(buffer.bytes));
        let mut frees = inherited.iter().peekable();
        let first_span = spans.partition_point(|span| span.first_event < start.event);
        for index in first_span..spans.partition_point(|span| span.first_event < end.event) {
            let Span { first_event, activity } = spans[index];
            let last_event = spans.get(index + 1).map_or(end.event, |next| next.first_event.min(end.event));
            spans.push(Span { first_event: events.len(), activity: Activity { step, ..activity } });
            for event in first_event..last_event {
                events.push(match events[event] {
                    Event::Allocate(id) => Event::Allocate(BufferId::new(id.index() + shift)),
                    Event::Free(id) => Event::Free(BufferId::new(id.index() + shift)),
                });
                while let Some(&(_, id)) = frees.next_if(|(place, _)| place.event <= event + 1) {
                    events.push(Event::Free(id));
                }
            }
        }
        shift
    }

    pub fn finish(self) -> Result<Trace> {
        match self.trace.buffers.iter().max_by_key(|buffer| buffer.bytes) {
            Some(largest) if self.total_bytes > MOST_BYTES => {
                Err(Error::limit(format!("a tensor of shape {} is too large to count", spell(&largest.shape)))
                    .with_hint("use a smaller --batch or --size"))
            }
            _ => Ok(self.trace),
        }
    }

    fn record(&mut self, event: Event) {
        if self.trace.spans.last().is_none_or(|span| span.activity != self.activity) {
            self.trace.spans.push(Span { first_event: self.trace.events.len(), activity: self.activity });
        }
        self.trace.events.push(event);
    }
}
