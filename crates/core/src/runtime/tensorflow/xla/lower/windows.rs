//! Convolutions, and the gradients of pooling and resizing, with the copies that they need.

use super::{Epilogue, Lowering, temporary};
use crate::kernels::cudnn::Pass;
use crate::runtime::tensorflow::convolution::Geometry;
use crate::runtime::tensorflow::kernels::ConvolutionCall;
use crate::runtime::tensorflow::program::{Context, Id, Operation};
use crate::runtime::tensorflow::xla::instructions::{Access, Form, Instruction, Value};
use crate::trace::Kind;
use crate::units::{DType, Dims, element_count};

impl Lowering<'_> {
    /// It looks for each maximum again, stores it with its index along every axis, and scatters to those places.
    pub(super) fn max_pool_gradient(&mut self, id: Id) -> Value {
        let operation = &self.program[id];
        let (gradient, input) = (operation.inputs[0], operation.inputs[1]);
        let pooled = &self.program[operation.inputs[2]].shape;
        let mut places = pooled.clone();
        places.push(u64::from(operation.dtype.bits() / 8) + 4 * pooled.len() as u64);
        let search =
            Instruction::new(Form::WindowSearch, &places, DType::Uint8, temporary(operation.context, "indices"));
        let indices = self.made(search, &[self.values[input]], Access::Rearranged);
        let mut gradient = self.values[gradient];
        if self.changes_layout(pooled) {
            let copy =
                Instruction::new(Form::Reduction, pooled, operation.dtype, temporary(operation.context, "layout copy"));
            gradient = Some(self.made(copy, &[gradient], Access::Rearranged));
        }
        self.scatter(id, &[gradient, Some(indices)])
    }

    /// The scatter takes the gradient with its spatial axes first (`scatter_simplifier.cc`), in a buffer of its own.
    pub(super) fn bilinear_gradient(&mut self, id: Id) -> Value {
        let operation = &self.program[id];
        let Operation { shape, dtype, .. } = &self.program[operation.inputs[0]];
        let copy = Instruction::new(Form::Reduction, shape, *dtype, temporary(operation.context, "layout copy"));
        let gradient = self.made(copy, &[self.values[operation.inputs[0]]], Access::Rearranged);
        self.scatter(id, &[Some(gradient)])
    }

    /// cuDNN pads both sides alike, so a window that is padded unevenly works on a padded copy.
    pub(super) fn convolution(&mut self, id: Id, geometry: &Geometry, pass: Pass) -> Value {
        let operation = &self.program[id];
        let padded = geometry.evenly_padded();
        let is_uneven = padded != geometry.input;
        let shape = if pass == Pass::InputGradient { &padded } else { &operation.shape };
        let mut call = Instruction::new(Form::Library, shape, operation.dtype, operation.context);
        let (settings, channels_last) = (self.settings, self.channels_last);
        call.scratch = ConvolutionCall { geometry, pass, settings, channels_last }.workspace();
        let (is_grouped, is_strided) = (geometry.groups > 1, geometry.window.strides.iter().any(|&stride| stride > 1));
        let mut operands = [None; 2];
        for (position, (operand, &input)) in operands.iter_mut().zip(&operation.inputs).enumerate() {
            let copy = match pass {
                // Groups have no input gradient of their own: it is a convolution of the spread-out gradient.
                Pass::InputGradient => position == 0 && is_grouped && is_strided,
                Pass::Forward => position == 0 && is_uneven,
                Pass::WeightGradient => {
                    is_uneven && element_count(&geometry.input) == Some(self.program[input].elements)
                }
            };
            *operand = self.convolution_operand(input, copy.then_some(&padded));
        }
        let value = self.made(call, &operands, Access::Stored);
        if pass == Pass::InputGradient && is_uneven {
            let cropped = Instruction::new(Form::Loop, &operation.shape, operation.dtype, operation.context);
            return self.made(cropped, &[Some(value)], Access::Rearranged);
        }
        let is_pointwise = !is_strided && geometry.window.kernel.iter().all(|&length| length == 1);
        if !is_grouped && (pass == Pass::Forward || (pass == Pass::InputGradient && is_pointwise)) {
            self.epilogues.insert(id, Epilogue::SumOrRelu);
        }
        value
    }

    fn convolution_operand(&mut self, mut id: Id, padded: Option<&Dims>) -> Option<Value> {
        // Even padding is folded into the window. That of a signal is causal, and so all on one side.
        if let ("Pad", &[bare]) = (self.program[id].name, &self.program[id].inputs[..]) {
            let mut lengths = self.program[id].shape.iter().zip(&self.program[bare].shape);
            let is_image = self.program[id].shape.iter().skip(2).filter(|&&length| length > 1).count() > 1;
            if is_image && lengths.all(|(outer, inner)| outer.abs_diff(*inner) % 2 == 0) {
                id = bare;
            }
        }
        let (value, Operation { shape, dtype, context, .. }) = (self.values[id]?, &self.program[id]);
        let is_filter = context.kind != Kind::Input;
        let is_foreign = self.instructions[value].form == Form::Argument && (is_filter || self.changes_layout(shape));
        let (shape, context) = match padded {
            Some(padded) => (padded, Context { role: "padded copy", ..*context }),
            None if is_foreign => (shape, temporary(*context, "layout copy")),
            None => return Some(value),
        };
        if let Some(&copy) = self.copies.get(&(value, shape.clone())) {
            return Some(copy);
        }
        let copy = self.made(Instruction::new(Form::Loop, shape, *dtype, context), &[Some(value)], Access::Rearranged);
        self.copies.insert((value, shape.clone()), copy);
        Some(copy)
    }
}
