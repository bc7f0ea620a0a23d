//! Replays a [`Trace`] through a model of a framework's allocator, within a capacity.

mod bfc;
mod blocks;
mod caching;
mod expandable;
mod free_list;
#[cfg(test)]
mod tests;

use crate::trace::{BufferId, Event, Kind, Trace};
use bfc::Bfc;
use blocks::{BlockId, Blocks};
use caching::Caching;
pub(crate) use caching::segment_size;
use expandable::Expandable;

/// More than any trace allocates, with room for its rounding.
const UNLIMITED: u64 = 1 << 63;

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
pub(crate) fn replay(trace: &Trace, allocator: Allocator, capacity: Option<u64>) -> Replay {
    let capacity = capacity.map_or(UNLIMITED, |bytes| bytes.min(UNLIMITED));
    match allocator {
        Allocator::Caching => run(trace, Caching::new(capacity)),
        Allocator::Expandable => run(trace, Expandable::new(capacity)),
        Allocator::Bfc { growth } => run(trace, Bfc::new(capacity, growth)),
    }
}

/// What the allocators have in common. Requests are never for 0 bytes.
trait Heap {
    /// A live block, or `None` if there is no room even after releasing what can be released.
    fn allocate(&mut self, bytes: u64) -> Option<BlockId>;
    fn free(&mut self, id: BlockId);
    fn blocks(&self) -> &Blocks;
    fn reserved(&self) -> u64;
    fn retries(&self) -> u32;
    fn largest_free(&self) -> u64;
    /// The size that the framework's error prints for a request.
    fn printed_size(bytes: u64) -> u64;
}

fn run<H: Heap>(trace: &Trace, mut heap: H) -> Replay {
    let mut replay = Replay::default();
    let mut placed: Vec<Option<BlockId>> = vec![None; trace.buffers.len()];
    let (mut tensors, mut allocated) = (0, 0);
    let tensor_bytes = |id| Some(trace.buffer(id)).filter(|buffer| buffer.kind.is_tensor()).map_or(0, |b| b.bytes);
    for (index, &event) in trace.events.iter().enumerate() {
        match event {
            Event::Allocate(id) if trace.buffer(id).bytes == 0 => {}
            Event::Allocate(id) => match heap.allocate(trace.buffer(id).bytes) {
                Some(block) => {
                    placed[id] = Some(block);
                    tensors += tensor_bytes(id);
                    allocated += heap.blocks()[block].size;
                    replay.tensors = replay.tensors.max(tensors);
                    replay.reserved = replay.reserved.max(heap.reserved());
                    if allocated > replay.allocated {
                        (replay.allocated, replay.peak_event) = (allocated, index);
                    }
                }
                None if trace.buffer(id).kind == Kind::Workspace => replay.refused.push(id),
                None => {
                    replay.failure = Some(Failure {
                        event: index,
                        buffer: id,
                        requested: H::printed_size(trace.buffer(id).bytes),
                        allocated,
                        reserved: heap.reserved(),
                        largest_free: heap.largest_free(),
                    });
                    break;
                }
            },
            Event::Free(id) => {
                if let Some(block) = placed[id].take() {
                    tensors -= tensor_bytes(id);
                    allocated -= heap.blocks()[block].size;
                    heap.free(block);
                }
            }
        }
    }
    Replay { retries: heap.retries(), ..replay }
}
