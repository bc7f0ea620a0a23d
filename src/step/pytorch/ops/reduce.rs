//! Reductions, and the sums that gradients of broadcast operands need.

use smallvec::smallvec;

use crate::graph::{DType, Dims};
use crate::recover::Reduction;
use crate::step::pytorch::layout::Layout;
use crate::step::pytorch::tensor::Tensor;
use crate::step::pytorch::torch::Torch;

impl Torch {
    pub fn reduce(&mut self, kind: Reduction, x: &Tensor, axes: &[usize], shape: &[u64]) -> Tensor {
        let dtype = match kind {
            Reduction::Position => DType::Int64,
            Reduction::Sum | Reduction::Norm if x.dtype.is_float() => self.wide_type(x),
            _ => x.dtype,
        };
        let y = self.result(Layout::contiguous(shape), dtype);
        let kept: Dims =
            x.shape().iter().enumerate().map(|(axis, &dim)| if axes.contains(&axis) { 1 } else { dim }).collect();
        match kind {
            // The gradient of a sum is a broadcast view, which whatever comes next may have to copy.
            Reduction::Sum | Reduction::Position => self.track("sum_backward", &[x], &[], y, move |_, back| {
                smallvec![Some(back.grad().view(Layout::contiguous(&kept).expanded(&back.inputs[0].shape)))]
            }),
            Reduction::Mean => self.track("mean_backward", &[x], &[], y, |torch, back| back.fresh(torch)),
            Reduction::Extreme if axes.len() == 1 => {
                let indices = self.extra(shape, DType::Int64, "indices");
                self.track("max_backward", &[x], &[&indices], y, |torch, back| back.fresh(torch))
            }
            Reduction::Extreme | Reduction::Norm => {
                self.track("norm_backward", &[x], &[x, &y], y.clone(), |torch, back| {
                    let _term = torch.like(&back.saved[0]);
                    smallvec![Some(torch.like(&back.saved[0]))]
                })
            }
        }
    }

    /// `grad` summed to the shape of an operand that was broadcast.
    pub fn summed(&self, grad: &Tensor, shape: &[u64]) -> Tensor {
        self.result(Layout::contiguous(shape), grad.dtype)
    }

    /// The gradient of a convolution's bias.
    pub(super) fn channel_sum(&self, grad: &Tensor) -> Tensor {
        self.summed(grad, &grad.shape()[1..2])
    }
}
