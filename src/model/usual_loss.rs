//! The loss to assume when the run names none.

use crate::network::{Network, Op, Unary};
use crate::run::Loss;
use crate::shape::Shapes;

/// The loss that the first output suggests: one channel is a mask or a score, a tanh makes an
/// image, and anything else is taken for class scores.
pub(super) fn usual_loss(network: &Network, shapes: &Shapes) -> Loss {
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
