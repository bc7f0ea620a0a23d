//! Replays a [`Trace`] through a model of a framework's allocator, within a capacity.

use crate::step::{BufferId, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Allocator {
    /// PyTorch's caching allocator.
    Caching,
    /// The same with `expandable_segments:True`.
    Expandable,
    /// TensorFlow's best-fit allocator; `growth` is `set_memory_growth`.
    Bfc { growth: bool },
}

/// The outcome of a replay. If it failed, the peaks are those reached before the failure.
#[derive(Clone, Debug, Default)]
pub(crate) struct Replay {
    /// The peak of live bytes, as requested, over the kinds that are tensors.
    pub tensors: u64,
    /// The peak of whole live blocks.
    pub allocated: u64,
    /// The peak of what was taken from the driver; for BFC, how far into its pool the run reached.
    pub reserved: u64,
    /// The first event at which `allocated` is reached.
    pub peak_event: usize,
    /// How often the cache was released to make room.
    pub retries: u32,
    /// Workspaces that did not fit. The run goes on without them.
    pub refused: Vec<BufferId>,
    pub failure: Option<Failure>,
}

/// The allocation that ran out of memory, and the allocator's state after it had released what it could.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub event: usize,
    pub buffer: BufferId,
    /// The size that the framework's error would print.
    pub requested: u64,
    pub allocated: u64,
    pub reserved: u64,
    pub largest_free: u64,
}

/// `capacity` is what the allocator may take; `None` is no limit.
pub(crate) fn replay(_trace: &Trace, _allocator: Allocator, _capacity: Option<u64>) -> Replay {
    Replay::default()
}
