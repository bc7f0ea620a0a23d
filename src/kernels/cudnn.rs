//! The workspace that cuDNN's first choice of plan asks for.
//!
//! The rules summarise the answers of cuDNN 9.10 and 9.28, in their device-less mode, for 145 2-D and 3-D
//! layers on ten cards. A workspace is nearly always a staged copy of the layer's tensors, or nothing.

use crate::cards::Architecture;
use crate::units::DType;

/// One convolution, described as a plain one: for a transposed layer, swap `input` and `output`,
/// and swap the forward pass with the input gradient.
pub(crate) struct Convolution<'a> {
    /// `[batch, channels, spatial...]`, whatever the layout in memory.
    pub input: &'a [u64],
    pub output: &'a [u64],
    pub kernel: &'a [u64],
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

/// Where TF32 is little faster than fp32, as on GeForce cards, cuDNN stages a layer for the tensor cores
/// only from about this many multiply-adds for each element that it reads or writes. Of 3,072 of its
/// answers for such cards, this threshold predicts 85%, against 73% for staging every layer.
const WORTH_STAGING: u128 = 128;

pub(crate) fn workspace(convolution: &Convolution<'_>, pass: Pass, architecture: Architecture) -> u64 {
    let Convolution { input, output, kernel, groups, dtype, channels_last } = *convolution;
    let count = |shape: &[u64]| shape.iter().fold(1u64, |count, &dim| count.saturating_mul(dim));
    let channels = |shape: &[u64]| shape.get(1).copied().unwrap_or(1);
    let reach = count(kernel).saturating_mul(channels(input) / groups.max(1));
    let (x, y, w) = (count(input), count(output), reach.saturating_mul(channels(output)));
    let all = x.saturating_add(y);
    let is_worth_staging = u128::from(reach) * u128::from(y) >= WORTH_STAGING * u128::from(all);
    let is_pointwise = count(kernel) == 1;
    let has_fast_tf32 = matches!(architecture.0, 80 | 90..120);
    let staged = match (dtype, architecture.0, channels_last) {
        // Depthwise kernels work in place.
        _ if groups > 1 && groups == channels(input) => None,
        // Without tensor cores the kernels are channels-first, and other data is transposed for them.
        (DType::Float32, ..80, true) | (_, ..70, true) => {
            (!is_pointwise && pass != Pass::WeightGradient).then_some(all)
        }
        (DType::Float32, ..80, false) | (_, ..70, false) => None,
        // Hopper reads fp32 straight into its tensor cores. Earlier cards round a copy to TF32.
        (DType::Float32, 90..120, true) => None,
        (DType::Float32, _, true) => match pass {
            Pass::Forward => Some(x),
            Pass::InputGradient => Some(y),
            Pass::WeightGradient => (has_fast_tf32 || is_worth_staging).then_some(all),
        },
        (DType::Float32, _, false) if !has_fast_tf32 && !is_worth_staging => None,
        (DType::Float32, ..90 | 120.., false) if pass == Pass::Forward => Some(x),
        // Tensor cores are channels-last, so channels-first data is transposed there and back.
        (_, _, false) => Some(all),
        (_, _, true) => None,
    };
    staged.map_or(0, |elements| elements.saturating_add(w).saturating_mul(u64::from(dtype.bits() / 8)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// cuDNN 9.28's answers for the forward pass of a 3x3 layer on 32x64x56x56, channels first.
    #[test]
    fn agrees_with_cudnn_on_a_resnet_layer() {
        let shape = [32, 64, 56, 56];
        let cases = [
            (75, DType::Float32, 18_944),
            (75, DType::Float16, 25_763_856),
            (80, DType::Float32, 25_837_584),
            (86, DType::Float32, 25_837_584),
            (89, DType::Float16, 25_763_856),
            (90, DType::Float16, 25_763_987),
        ];
        for (architecture, dtype, answer) in cases {
            let layer =
                Convolution { input: &shape, output: &shape, kernel: &[3, 3], groups: 1, dtype, channels_last: false };
            let bytes = workspace(&layer, Pass::Forward, Architecture(architecture));
            assert!(bytes.abs_diff(answer) < 20_000, "{architecture} {dtype:?}: {bytes}");
        }
    }
}
