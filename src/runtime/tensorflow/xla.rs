//! A step compiled by XLA, which fuses element-wise operations and packs what is left into one block.

use smallvec::{SmallVec, smallvec};

use super::kernels::ConvolutionCall;
use super::program::{Id, Kernel, Operation, Program};
use super::schedule::Schedule;
use super::settings::Settings;
use crate::trace::{Kind, Placement, TraceWriter};
use crate::units::{Bytes, DType};

/// The most buffers that one fused loop is taken to read.
const MOST_OPERANDS: usize = 16;

fn size(operation: &Operation) -> u64 {
    Bytes::of(&operation.shape, operation.dtype).map_or(u64::MAX, |bytes| bytes.0)
}

/// Whether the kernel can read operands that are worked out in the same loop.
fn fuses_operands(kernel: Kernel) -> bool {
    use Kernel::*;
    matches!(kernel, Alias | Elementwise | Rowwise | Copy | Reduce | Update(_) | Assign(_))
}

/// Functions that XLA would rather store than work out twice.
fn is_costly(operation: &Operation) -> bool {
    matches!(operation.name, "Erfc" | "Tanh" | "Log" | "Pow" | "Softplus" | "Elu")
}

struct Fusion {
    /// For each operation, whether it is worked out inside its users, and never stored.
    is_fused: Vec<bool>,
    /// For each operation, the stored results that it reads, itself or through fused operands.
    reads: Vec<SmallVec<[Id; 4]>>,
}

impl Fusion {
    /// An operation with several users is repeated in each, unless they would then read more than its result.
    fn of(schedule: &Schedule) -> Self {
        let program = &schedule.program;
        let (users, must_store) = users(schedule);
        let mut fusion = Self { is_fused: vec![false; users.len()], reads: vec![smallvec![]; users.len()] };
        for &id in &schedule.order {
            let operation = &program[id];
            let mut reads: SmallVec<[Id; 4]> = smallvec![];
            for input in &operation.inputs {
                match fusion.is_fused[input] {
                    true => reads.extend_from_slice(&fusion.reads[input]),
                    false => reads.push(*input),
                }
            }
            reads.sort_unstable();
            reads.dedup();
            let large = reads.iter().filter(|&&read| program[read].elements >= operation.elements).count();
            let can_repeat = large <= 1 && !is_costly(operation);
            let is_cheap = (users[id] <= 1 || can_repeat) && reads.len() <= MOST_OPERANDS;
            fusion.is_fused[id] = match operation.kernel {
                Kernel::Scalar | Kernel::Alias => true,
                Kernel::Elementwise | Kernel::Copy => is_cheap && !must_store[id],
                _ => false,
            };
            fusion.reads[id] = reads;
        }
        fusion
    }
}

/// For each operation, how many use it, and whether one of them needs it in a buffer. Both look through reshapes.
fn users(Schedule { program, order, .. }: &Schedule) -> (Vec<u32>, Vec<bool>) {
    let mut users = vec![0u32; program.operations.len()];
    let mut must_store = vec![false; users.len()];
    for result in &program.results {
        must_store[result] = true;
    }
    for &id in order.iter().rev() {
        let (count, stores) = match program[id].kernel {
            Kernel::Alias => (users[id], must_store[id]),
            kernel => (1, !fuses_operands(kernel)),
        };
        for input in &program[id].inputs {
            users[input] += count;
            must_store[input] |= stores;
        }
    }
    (users, must_store)
}

/// XLA's one allocation for all that is neither an argument nor a result.
pub(super) struct Block {
    bytes: u64,
    /// What is in it when it is full, each with the operation that reads it last.
    tensors: Vec<(Id, Id)>,
    scratch: u64,
}

impl Block {
    /// Records the results and the block, with what fills it when it is fullest, so that reports can name the tensors.
    pub fn record(self, writer: &mut TraceWriter, program: &Program) {
        let allocate = |writer: &mut TraceWriter, id: Id, placement: Placement| {
            let Operation { shape, dtype, context, .. } = &program[id];
            let buffer = writer.allocate(shape, *dtype, context.kind, context.role);
            let described = writer.buffer_mut(buffer);
            (described.layer, described.placement) = (context.layer, placement);
            buffer
        };
        let allocate_bytes = |writer: &mut TraceWriter, bytes: u64, role: &'static str, placement: Placement| {
            let buffer = writer.allocate(&[bytes], DType::Uint8, Kind::Temporary, role);
            writer.buffer_mut(buffer).placement = placement;
            buffer
        };
        // The results go first. The block may be handed all the rest of the pool, and a real pool has small holes
        // for them that a trace does not show.
        let mut buffers: Vec<_> =
            program.results.iter().map(|&result| allocate(writer, result, Placement::Own)).collect();
        for &(id, reader) in &self.tensors {
            let (buffer, reader) = (allocate(writer, id, Placement::InBlock), program[reader].context);
            let is_saved = program[id].context.kind == Kind::Activation && reader.phase.follows_the_loss();
            writer.buffer_mut(buffer).saved_by = reader.layer.filter(|_| is_saved);
            buffers.push(buffer);
        }
        buffers.push(allocate_bytes(writer, self.scratch, "scratch space", Placement::InBlock));
        buffers.push(allocate_bytes(writer, self.bytes, "XLA's block of intermediates", Placement::Block));
        for buffer in buffers.into_iter().rev() {
            writer.free(buffer);
        }
    }

    pub fn of(schedule: &Schedule, settings: &Settings) -> Self {
        let (program, fusion) = (&schedule.program, Fusion::of(schedule));
        let kernels: Vec<Id> = schedule.order.iter().copied().filter(|id| !fusion.is_fused[id]).collect();
        let mut is_inside: Vec<bool> =
            program.operations.iter().map(|operation| has_own_buffer(operation.kernel)).collect();
        for &result in &program.results {
            is_inside[unaliased(program, result).index()] = false;
        }
        let mut last_read = vec![0; is_inside.len()];
        for (time, id) in kernels.iter().enumerate() {
            for read in fusion.reads[id].iter().chain([id]) {
                last_read[read] = time;
            }
        }

        let mut block = Self { bytes: 0, tensors: Vec::new(), scratch: 0 };
        let (mut live, mut peak_time, mut overwritten_at_peak) = (0u128, 0, None);
        let bytes = |id: Id| if is_inside[id] { u128::from(size(&program[id])) } else { 0 };
        for (time, &id) in kernels.iter().enumerate() {
            let ending = || fusion.reads[id].iter().copied().filter(|read| last_read[read] == time);
            let in_place = matches!(program[id].kernel, Kernel::Elementwise | Kernel::Rowwise);
            let overwritten = ending().find(|&read| in_place && bytes(read) == bytes(id));
            let scratch = scratch(schedule, id, settings);
            live += bytes(id);
            let level = u64::try_from(live - overwritten.map_or(0, bytes) + u128::from(scratch)).unwrap_or(u64::MAX);
            if level > block.bytes {
                (block.bytes, block.scratch) = (level, scratch);
                (peak_time, overwritten_at_peak) = (time, overwritten);
            }
            live -= ending().chain((last_read[id] == time).then_some(id)).map(bytes).sum::<u128>();
        }
        let is_alive = |id: &Id| bytes(*id) > 0 && last_read[id] >= peak_time && Some(*id) != overwritten_at_peak;
        let alive = kernels.iter().copied().take(peak_time + 1).filter(is_alive);
        block.tensors = alive.map(|id| (id, kernels[last_read[id]])).collect();
        block
    }
}

/// Variables are updated in place.
fn has_own_buffer(kernel: Kernel) -> bool {
    !matches!(kernel, Kernel::Input | Kernel::Read(_) | Kernel::Update(_) | Kernel::Assign(_))
}

fn unaliased(program: &Program, mut id: Id) -> Id {
    while program[id].kernel == Kernel::Alias {
        id = program[id].inputs[0];
    }
    id
}

/// What an operation needs in the block only while it runs. Unlike a workspace, it cannot be refused.
fn scratch(schedule: &Schedule, id: Id, settings: &Settings) -> u64 {
    let program = &schedule.program;
    let operation = &program[id];
    match operation.kernel {
        Kernel::Convolution(index, pass) => {
            let geometry = &program.convolutions[index as usize];
            let filter = Bytes::of(&geometry.filter(), settings.compute).map_or(u64::MAX, |bytes| bytes.0);
            ConvolutionCall { geometry, pass, settings, channels_last: schedule.channels_last }
                .workspace()
                .saturating_add(filter)
        }
        // It finds each maximum's int32 index along every axis, joins the indices, and scatters.
        Kernel::MaxPoolGradient => {
            program[operation.inputs[0]].elements.saturating_mul(2 * 4 * operation.shape.len() as u64)
        }
        // It gathers a 3x3 patch for each point of the finer grid, and multiplies by the weights.
        Kernel::Bilinear => size(operation).max(size(&program[operation.inputs[0]])).saturating_mul(9),
        _ => 0,
    }
}
