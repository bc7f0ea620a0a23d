//! The instructions that TensorFlow's operations have become by the time that XLA fuses them.
//!
//! Each rule was read from the scheduled programs that `measure/tensorflow/xla_assign.py` keeps.

mod elementwise;
mod windows;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::instructions::{Access, Form, Home, Instruction, Operand, Value};
use crate::cards::Architecture;
use crate::runtime::tensorflow::program::{Context, Id, Kernel, Operation, Program};
use crate::runtime::tensorflow::schedule::Schedule;
use crate::runtime::tensorflow::settings::Settings;
use crate::trace::{Kind, Phase};
use crate::units::{DType, Dims, MIB};

/// `GemmConfig::kDefaultWorkspace` and `kHopperWorkspace` in `service/gpu/matmul_utils.h`.
const PRODUCT_WORKSPACE: u64 = 4 * MIB;
const HOPPER_PRODUCT_WORKSPACE: u64 = 32 * MIB;

/// In an order that can run.
pub(super) fn lower(schedule: &Schedule, settings: &Settings) -> Vec<Instruction> {
    let program = &schedule.program;
    let mut lowering = Lowering {
        schedule,
        program,
        settings,
        channels_last: settings.compute != DType::Float32 && settings.architecture >= Architecture(70),
        instructions: Vec::with_capacity(schedule.order.len()),
        values: vec![None; program.operations.len()],
        epilogues: FxHashMap::default(),
        zeros: FxHashMap::default(),
        copies: FxHashMap::default(),
        updates: FxHashMap::default(),
        leaky_masks: FxHashMap::default(),
        gelu_forms: elementwise::gelus_before_norms(schedule),
    };
    for &id in &schedule.order {
        lowering.values[id] = lowering.operation(id);
    }
    for &result in &program.results {
        lowering.result(result);
    }
    if settings.corrects_step_size {
        lowering.tie_step_size();
    }
    lowering.instructions
}

/// What a call of cuDNN or cuBLAS can still take over from the operations after it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Epilogue {
    SumOrRelu,
    /// A scatter into zeros can add into another tensor instead.
    ScatterTarget,
}

struct Lowering<'a> {
    schedule: &'a Schedule,
    program: &'a Program,
    settings: &'a Settings,
    /// The layout of convolutions (`layout_assignment.cc`). Keras's own tensors are always channels-last.
    channels_last: bool,
    instructions: Vec<Instruction>,
    /// For each operation, its result. A number has none.
    values: Vec<Option<Value>>,
    epilogues: FxHashMap<Id, Epilogue>,
    zeros: FxHashMap<(Dims, DType), Value>,
    /// The padded or transposed form of a value, by its shape.
    copies: FxHashMap<(Value, Dims), Value>,
    /// For a gradient, the one kernel that updates its weight and the weight's slots.
    updates: FxHashMap<Value, Value>,
    gelu_forms: FxHashMap<Id, Form>,
    /// For the input of a leaky ReLU, the one test that serves both passes.
    leaky_masks: FxHashMap<Id, Value>,
}

impl Lowering<'_> {
    fn operation(&mut self, id: Id) -> Option<Value> {
        let operation = &self.program[id];
        if operation.context.phase == Phase::Optimizer && operation.kernel != Kernel::Reduce {
            return self.update(operation);
        }
        let value = match operation.kernel {
            Kernel::Scalar | Kernel::Update(_) | Kernel::Assign(_) => return None,
            Kernel::Alias => return self.values[*operation.inputs.first()?],
            Kernel::Input => self.input(operation),
            Kernel::Read(_) => self.add(Form::Argument, operation, Access::Stored),
            Kernel::Elementwise => self.elementwise(id),
            Kernel::Reduce => self.reduction(operation),
            Kernel::Rowwise => self.add(Form::Reduction, operation, Access::Aligned),
            Kernel::Convolution(index, pass) => self.convolution(id, &self.program.convolutions[index as usize], pass),
            Kernel::MaxPoolGradient => self.max_pool_gradient(id),
            Kernel::Bilinear if operation.name == "ResizeBilinear" => self.add(Form::Loop, operation, Access::Stored),
            Kernel::Bilinear => self.bilinear_gradient(id),
            Kernel::Copy | Kernel::LayoutCopy | Kernel::Pool | Kernel::AveragePoolGradient => self.movement(operation),
            Kernel::Opaque => self.opaque(id),
            Kernel::Library { scratch } => {
                let call = self.add(Form::Library, operation, Access::Stored);
                self.instructions[call].scratch = scratch;
                call
            }
            Kernel::BatchNorm { .. } => self.add(Form::Library, operation, Access::Stored),
        };
        // `tf.recompute_grad` makes what it runs again depend on the gradient, or XLA would merge the two.
        let is_recomputed = operation.context.phase == Phase::Backward && operation.context.kind == Kind::Activation;
        if let Some(gradient) = operation.after.filter(|_| is_recomputed).and_then(|first| self.values[first]) {
            self.wait(value, gradient);
        }
        Some(value)
    }

    fn push(&mut self, instruction: Instruction) -> Value {
        self.instructions.push(instruction);
        Value::new(self.instructions.len() - 1)
    }

    /// Adds an instruction with the result and the operands of an operation.
    fn add(&mut self, form: Form, operation: &Operation, access: Access) -> Value {
        let mut instruction = Instruction::new(form, &operation.shape, operation.dtype, operation.context);
        for value in operation.inputs.iter().filter_map(|input| self.values[input]) {
            instruction.read(Operand { value, share: 1.0, access });
        }
        self.push(instruction)
    }

    fn made(&mut self, mut instruction: Instruction, operands: &[Option<Value>], access: Access) -> Value {
        for &value in operands.iter().flatten() {
            instruction.read(Operand { value, share: 1.0, access });
        }
        self.push(instruction)
    }

    fn wait(&mut self, value: Value, first: Value) {
        if first < value && self.instructions[value].form != Form::Argument {
            self.instructions[value].read(Operand { value: first, share: 0.0, access: Access::Stored });
        }
    }

    /// Labels meet the output in the layout of the convolution that made it.
    fn input(&mut self, operation: &Operation) -> Value {
        let argument = self.add(Form::Argument, operation, Access::Stored);
        if operation.context.role != "labels" || !self.changes_layout(&operation.shape) {
            return argument;
        }
        let context = temporary(operation.context, "layout copy");
        let copy = Instruction::new(Form::Reduction, &operation.shape, operation.dtype, context);
        self.made(copy, &[Some(argument)], Access::Rearranged)
    }

    fn result(&mut self, id: Id) {
        let (Some(value), operation) = (self.values[id], &self.program[id]) else { return };
        let form = if self.changes_layout(&operation.shape) { Form::Loop } else { self.instructions[value].form };
        if form == self.instructions[value].form {
            self.instructions[value].home = Home::Outside;
        } else {
            let copy = Instruction::new(form, &operation.shape, operation.dtype, operation.context);
            self.made(Instruction { home: Home::Outside, ..copy }, &[Some(value)], Access::Rearranged);
        }
    }

    fn changes_layout(&self, shape: &[u64]) -> bool {
        !self.channels_last && shape.len() > 2 && shape[1..].iter().all(|&length| length > 1)
    }

    /// All the arithmetic of an optimizer ends in one kernel for each weight.
    fn update(&mut self, operation: &Operation) -> Option<Value> {
        let mut operands = operation.inputs.iter().filter_map(|input| self.values[input]);
        let gradient = operands.next()?;
        if operands.any(|other| other != gradient) {
            return Some(self.add(Form::Loop, operation, Access::Aligned));
        }
        if !matches!(operation.kernel, Kernel::Update(_) | Kernel::Assign(_)) {
            return Some(gradient);
        }
        let written =
            Instruction::new(Form::Update, &self.instructions[gradient].shape, DType::Float32, operation.context);
        if let Some(&update) = self.updates.get(&gradient) {
            self.instructions[update].bytes = self.instructions[update].bytes.saturating_add(written.bytes);
        } else {
            let update = self.made(written, &[Some(gradient)], Access::Aligned);
            self.updates.insert(gradient, update);
        }
        None
    }

    /// Adam's step size is one number, and shares a kernel with the update of any weight that is one number too, such
    /// as the bias of a mask. Every update then waits for that weight's gradient, which changes their order.
    fn tie_step_size(&mut self) {
        let single = self.updates.keys().copied().filter(|gradient| self.instructions[gradient].elements == 1).min();
        let Some(single) = single else { return };
        for update in std::mem::take(&mut self.updates).into_values() {
            self.wait(update, single);
        }
    }

    /// Equal tensors of zeros are merged. If a scatter needs one in a buffer, every user of it reads that buffer.
    fn zeros(&mut self, shape: &[u64], dtype: DType, context: Context) -> Value {
        let mut lengths = Dims::from_slice(shape);
        lengths.sort_unstable();
        if let Some(&zeros) = self.zeros.get(&(lengths.clone(), dtype)) {
            return zeros;
        }
        let zeros = self.push(Instruction::new(Form::Loop, shape, dtype, temporary(context, "zeros")));
        self.zeros.insert((lengths, dtype), zeros);
        zeros
    }

    /// Lets the call before a sum or a ReLU do that too (`cudnn_fused_conv_rewriter.cc`, `gemm_rewriter.cc`).
    fn absorbed(&mut self, id: Id) -> Option<Value> {
        let operation = &self.program[id];
        let is_sum = matches!(operation.name, "BiasAdd" | "AddV2" | "AddN");
        if !is_sum && (operation.name != "Relu" || operation.trained && self.schedule.has_gradients) {
            return None;
        }
        let is_long_sum = operation.inputs.len() > 2;
        let is_open = |input: &Id| {
            let can_add = |&epilogue| !is_long_sum || epilogue == Epilogue::ScatterTarget;
            self.schedule.references[input] == 1 && self.epilogues.get(input).is_some_and(can_add)
        };
        let call = operation.inputs.iter().copied().filter(is_open).max()?;
        let others = operation.inputs.iter().filter(|&&input| input != call).map(|input| self.values[input]);
        let other = match others.collect::<Vec<_>>()[..] {
            [] => None,
            [other] => other,
            ref others => {
                let sum = Instruction::new(Form::Loop, &operation.shape, operation.dtype, operation.context);
                Some(self.made(sum, others, Access::Aligned))
            }
        };
        let (epilogue, old) = (self.epilogues[&call], self.values[call]?);
        let is_whole = other.is_some_and(|other| self.instructions[other].elements == operation.elements);
        if self.instructions[old].elements != operation.elements || (epilogue == Epilogue::ScatterTarget && !is_whole) {
            return None;
        }
        // It moves to this place, as the other operand may have been made since.
        let mut instruction = self.instructions[old].clone();
        (self.instructions[old].form, self.instructions[old].operands) = (Form::Gone, smallvec![]);
        match (epilogue, other.map(|value| Operand { value, share: 1.0, access: Access::Stored })) {
            (Epilogue::ScatterTarget, Some(target)) => instruction.operands[0] = target,
            (_, Some(addend)) => instruction.read(addend),
            (_, None) => {}
        }
        if epilogue == Epilogue::SumOrRelu && is_sum {
            self.epilogues.insert(id, epilogue);
        }
        Some(self.push(instruction))
    }

    fn reduction(&mut self, operation: &Operation) -> Value {
        let value = self.add(Form::Reduction, operation, Access::Aligned);
        let extents = operation.inputs.iter().map(|&input| self.program[input].elements);
        self.instructions[value].extent = extents.max().unwrap_or(1);
        value
    }

    fn movement(&mut self, operation: &Operation) -> Value {
        // Philox makes four streams of 32 bits in a kernel of its own, whatever the type of the noise.
        if operation.name == "RandomUniform" {
            let context = Context { role: "random bits", ..operation.context };
            return self.push(Instruction::new(Form::Library, &operation.shape, DType::Uint32, context));
        }
        let value = self.add(Form::Loop, operation, Access::Rearranged);
        if let ("Slice" | "StridedSlice" | "Split", [whole]) = (operation.name, &operation.inputs[..]) {
            let share = (operation.elements as f64 / self.program[*whole].elements.max(1) as f64).min(1.0);
            for operand in &mut self.instructions[value].operands {
                operand.share = share;
            }
        }
        value
    }

    fn opaque(&mut self, id: Id) -> Value {
        let operation = &self.program[id];
        match operation.name {
            "MatMul" | "Einsum" => {
                let product = self.add(Form::Library, operation, Access::Stored);
                let is_hopper = self.settings.architecture >= Architecture(90);
                self.instructions[product].scratch =
                    if is_hopper { HOPPER_PRODUCT_WORKSPACE } else { PRODUCT_WORKSPACE };
                self.epilogues.insert(id, Epilogue::SumOrRelu);
                product
            }
            "UnsortedSegmentSum" => self.scatter(id, &[self.values[operation.inputs[0]]]),
            "Transpose"
            | "ResizeNearestNeighbor"
            | "ResizeNearestNeighborGrad"
            | "SpaceToBatchND"
            | "BatchToSpaceND"
            | "DepthToSpace"
            | "SpaceToDepth"
            | "MirrorPad"
            | "MirrorPadGrad"
            | "GatherV2" => self.movement(operation),
            _ => self.add(Form::Library, operation, Access::Stored),
        }
    }

    fn scatter(&mut self, id: Id, operands: &[Option<Value>]) -> Value {
        let Operation { ref shape, dtype, context, .. } = self.program[id];
        let mut scatter = Instruction::new(Form::Scatter, shape, dtype, context);
        scatter.read(Operand { value: self.zeros(shape, dtype, context), share: 1.0, access: Access::Stored });
        self.epilogues.insert(id, Epilogue::ScatterTarget);
        self.made(scatter, operands, Access::Rearranged)
    }
}

fn temporary(context: Context, role: &'static str) -> Context {
    Context { kind: Kind::Temporary, role, ..context }
}
