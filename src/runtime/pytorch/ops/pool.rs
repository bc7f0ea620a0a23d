//! Pooling and resampling.

use smallvec::smallvec;

use super::pointwise::promoted;
use crate::kernels::layout::{Format, Layout};
use crate::network::{Pooling, Reduction};
use crate::runtime::pytorch::tensor::Tensor;
use crate::runtime::pytorch::torch::Torch;
use crate::units::{Axes, DType};

impl Torch {
    /// Both kinds save their input. A max-pool always makes int64 indices, in inference too.
    pub(super) fn pool(&mut self, kind: Pooling, x: &Tensor, shape: &[u64]) -> Tensor {
        let format = x.layout.suggested();
        let y = self.result(Layout::dense(shape, format), x.dtype);
        let indices = (kind == Pooling::Max).then(|| self.extra(shape, DType::Int64, "max-pool indices"));
        self.transient_copy(x, format);
        let saved: &[&Tensor] = match &indices {
            Some(indices) => &[x, indices],
            None => &[x],
        };
        self.track("pooling_backward", &[x], saved, y, move |torch, back| {
            let x = &back.saved[0];
            let grad = torch.result(Layout::dense(x.shape(), format), x.dtype);
            let _staged = (torch.staged(x, format), torch.staged(back.grad(), format));
            smallvec![Some(grad)]
        })
    }

    /// A global average is a mean, which keeps nothing (aten/src/ATen/native/AdaptiveAveragePooling.cpp).
    pub(super) fn adaptive_pool(&mut self, kind: Pooling, x: &Tensor, shape: &[u64]) -> Tensor {
        if kind == Pooling::Max || shape.iter().skip(2).any(|&dim| dim > 1) {
            return self.pool(kind, x, shape);
        }
        let mut y = self.reduce(Reduction::Mean, x, &(2..x.rank()).collect::<Axes>(), shape);
        y.layout = Layout::dense(shape, x.layout.suggested()).into();
        y
    }

    /// `F.interpolate` saves only sizes, and autocast runs it in fp32.
    pub(super) fn resize(&mut self, x: &Tensor, shape: &[u64]) -> Tensor {
        let x = if self.release.autocasts_upsampling() { self.autocast_fp32(x) } else { x.clone() };
        let y = self.resampled(&x, shape);
        self.track("upsample_backward", &[&x], &[], y, |torch, back| {
            smallvec![Some(torch.resampled(back.grad(), back.inputs[0].shape()))]
        })
    }

    fn resampled(&self, x: &Tensor, shape: &[u64]) -> Tensor {
        let format = x.layout.suggested();
        let y = self.result(Layout::dense(shape, format), x.dtype);
        self.transient_copy(x, format);
        y
    }

    pub(super) fn grid_sample(&mut self, x: &Tensor, grid: &Tensor, shape: &[u64]) -> Tensor {
        let dtype = promoted(&[x, grid]);
        let (grid, x) = (self.cast(grid, dtype), self.cast(x, dtype));
        let y = self.result(Layout::dense(shape, Format::Contiguous), dtype);
        self.track("grid_sample_backward", &[&x, &grid], &[&x, &grid], y, |torch, back| back.fresh(torch))
    }
}
