//! Element-wise operations, and what each activation leaves for the backward pass.

use rustc_hash::FxHashMap;

use super::Lowering;
use crate::runtime::tensorflow::program::{Context, Id, Operation};
use crate::runtime::tensorflow::schedule::Schedule;
use crate::runtime::tensorflow::xla::instructions::{Access, Form, Instruction, MASK, Operand, Value};
use crate::trace::Phase;
use crate::units::DType;

/// A GELU that a norm reads is stored by the kernel of the norm's mean, and the backward pass works out its error
/// function again. Any other keeps both.
pub(super) fn gelus_before_norms(schedule: &Schedule) -> FxHashMap<Id, Form> {
    let (program, mut forms) = (&schedule.program, FxHashMap::default());
    let means = schedule.order.iter().map(|&id| &program[id]).filter(|operation| operation.name == "Mean");
    for &input in means.filter_map(|mean| mean.inputs.first()) {
        let product = if program[input].name == "Cast" { program[input].inputs[0] } else { input };
        let gate = program[product].inputs.iter().find(|&&factor| program[factor].name == "Erfc");
        if let Some(&gate) = gate.filter(|_| program[product].context.phase == Phase::Forward) {
            forms.extend([(gate, Form::Loop), (product, Form::CostlyLoop)]);
        }
    }
    forms
}

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, id: Id) -> Value {
        let operation = &self.program[id];
        if let Some(value) = self.absorbed(id) {
            return value;
        }
        let is_costly = matches!(operation.name, "Erfc" | "Tanh" | "Pow" | "Elu" | "Softplus");
        let usual = if is_costly { Form::CostlyLoop } else { Form::Loop };
        let form = self.gelu_forms.get(&id).copied().unwrap_or(usual);
        let zeros = matches!(operation.name, "Relu" | "ReluGrad" | "Relu6Grad" | "SelectV2")
            .then(|| self.zeros(&operation.shape, operation.dtype, operation.context));
        let value = match (operation.name, &operation.inputs[..]) {
            // XLA simplifies `max(x, 0) > 0` to `x > 0`, so it is the input that a ReLU keeps.
            ("ReluGrad", &[gradient, output]) => self.masked(operation, gradient, self.program[output].inputs[0]),
            ("Relu6Grad", &[gradient, output]) => self.masked(operation, gradient, output),
            ("LeakyRelu", &[input]) => {
                let zeros = self.zeros(&operation.shape, operation.dtype, operation.context);
                let mask = self.mask(operation, input, Some(zeros));
                self.leaky_masks.insert(input, mask);
                self.selected(operation, input, (mask, Access::Aligned))
            }
            ("LeakyReluGrad", &[gradient, input]) if self.leaky_masks.contains_key(&input) => {
                self.selected(operation, gradient, (self.leaky_masks[&input], self.access_to_mask(input)))
            }
            _ => self.add(form, operation, Access::Aligned),
        };
        if let Some(zeros) = zeros {
            self.instructions[value].read(Operand { value: zeros, share: 1.0, access: Access::Aligned });
        }
        value
    }

    /// A gradient that passes where a test of `tested` holds. The test is an instruction of its own, and may be stored.
    fn masked(&mut self, operation: &Operation, gradient: Id, tested: Id) -> Value {
        let mask = self.mask(operation, tested, None);
        self.selected(operation, gradient, (mask, self.access_to_mask(tested)))
    }

    fn mask(&mut self, operation: &Operation, tested: Id, zeros: Option<Value>) -> Value {
        let context = Context { role: MASK, ..self.program[tested].context };
        let test = Instruction::new(Form::Loop, &operation.shape, DType::Bool, context);
        self.made(test, &[self.values[tested], zeros], Access::Aligned)
    }

    fn selected(&mut self, operation: &Operation, passed: Id, (mask, access): (Value, Access)) -> Value {
        let select = Instruction::new(Form::Loop, &operation.shape, operation.dtype, operation.context);
        let select = self.made(select, &[self.values[passed]], Access::Aligned);
        self.instructions[select].read(Operand { value: mask, share: 1.0, access });
        select
    }

    /// The backward pass works a norm out again for its test only if the norm scales a buffer as it is. It does not if
    /// that is centred, rearranged, or reshaped as the result of a 1-D convolution is.
    fn access_to_mask(&self, tested: Id) -> Access {
        let first_of =
            |id: Id, name| self.program[id].inputs.first().copied().filter(|_| self.program[id].name == name);
        let bare = |id| first_of(id, "Cast").or_else(|| first_of(id, "BiasAdd")).unwrap_or(id);
        let scaled = first_of(tested, "AddV2").and_then(|product| first_of(product, "Mul"));
        let input = scaled.map(bare).map(bare);
        let is_indirect = |value: Value| {
            let Instruction { form, operands, context, shape, .. } = &self.instructions[value];
            let is_rearranged = operands.iter().any(|operand| operand.access == Access::Rearranged);
            shape.len() == 3 || (*form == Form::Loop && (is_rearranged || context.role == "centred input"))
        };
        if input.and_then(|input| self.values[input]).is_some_and(is_indirect) {
            Access::Stored
        } else {
            Access::Aligned
        }
    }
}
