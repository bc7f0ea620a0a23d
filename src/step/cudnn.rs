//! The workspace that cuDNN's first choice of plan asks for.

use super::Architecture;
use crate::graph::DType;
use crate::recover::Window;

/// One convolution, described as a plain one: for a transposed layer, swap `input` and `output`,
/// and swap the forward pass with the input gradient.
pub(crate) struct Convolution<'a> {
    /// `[batch, channels, spatial...]`, whatever the layout in memory.
    pub input: &'a [u64],
    pub output: &'a [u64],
    pub window: &'a Window,
    pub groups: u64,
    pub dtype: DType,
    pub channels_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    Forward,
    InputGradient,
    WeightGradient,
}

pub(crate) fn workspace(convolution: &Convolution<'_>, pass: Pass, architecture: Architecture) -> u64 {
    let Convolution { input, output, window, groups, dtype, channels_last } = *convolution;
    let bytes = |shape: &[u64]| shape.iter().fold(u64::from(dtype.bits() / 8), |bytes, &dim| bytes.saturating_mul(dim));
    let (x, y) = (bytes(input), bytes(output));
    let w = bytes(&window.kernel).saturating_mul(input[1] / groups).saturating_mul(output[1]);
    let tensor_cores = architecture >= Architecture(if dtype == DType::Float32 { 80 } else { 70 });
    match pass {
        _ if !tensor_cores || (channels_last && dtype != DType::Float32) => 0,
        Pass::Forward if dtype == DType::Float32 => x.saturating_add(w),
        _ => x.saturating_add(w).saturating_add(y),
    }
}
