//! How PyTorch runs one convolution (aten/src/ATen/native/Convolution.cpp).

use super::cudnn::{self, Convolution, Pass};
use super::layout::{Format, Layout};
use crate::cards::Architecture;
use crate::units::DType;

/// The arguments of `aten::convolution`. The input, the weight and the output have the same rank, of 3 or more.
pub(crate) struct ConvolutionCall<'a> {
    pub input: &'a Layout,
    pub weight: &'a Layout,
    pub output: &'a [u64],
    pub strides: &'a [u64],
    pub dilations: &'a [u64],
    pub groups: u64,
    pub transposed: bool,
    pub dtype: DType,
}

/// The memory format that a call works in, and cuDNN's workspace for each pass. A tensor in another format is copied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub format: Format,
    pub forward: u64,
    pub input_gradient: u64,
    pub weight_gradient: u64,
}

impl Plan {
    pub fn without_workspaces(self) -> Self {
        Self { format: self.format, forward: 0, input_gradient: 0, weight_gradient: 0 }
    }
}

impl ConvolutionCall<'_> {
    pub fn plan(&self, architecture: Architecture) -> Plan {
        let Self { groups, transposed, dtype, .. } = *self;
        let channels_last = [self.input, self.weight].iter().any(|layout| layout.suggested() == Format::ChannelsLast);
        let format = if channels_last { Format::ChannelsLast } else { Format::Contiguous };
        let (input, output) = (&self.input.shape[..], self.output);
        let (input, output) = if transposed { (output, input) } else { (input, output) };
        let convolution = Convolution { input, output, kernel: &self.weight.shape[2..], groups, dtype, channels_last };
        let uses_cudnn = transposed || !is_native_depthwise(&convolution, self.strides, self.dilations);
        let size = |pass| if uses_cudnn { cudnn::workspace(&convolution, pass, architecture) } else { 0 };
        let (ahead, behind) =
            if transposed { (Pass::InputGradient, Pass::Forward) } else { (Pass::Forward, Pass::InputGradient) };
        Plan { format, forward: size(ahead), input_gradient: size(behind), weight_gradient: size(Pass::WeightGradient) }
    }
}

/// Depthwise layers use PyTorch's own kernel, with no workspace, unless they are channels-last or
/// among the fp16 cases where cuDNN is faster (`check_cudnn_depthwise_workload_with_filter`).
fn is_native_depthwise(convolution: &Convolution<'_>, strides: &[u64], dilations: &[u64]) -> bool {
    let Convolution { input, kernel, groups, dtype, channels_last, .. } = *convolution;
    let cudnn_is_faster = || {
        let (&[batch, channels, _, width], &[rows, columns]) = (input, kernel) else { return false };
        let suits = dtype == DType::Float16 && channels >= 32 && width >= 7 && rows == columns;
        suits
            && dilations.iter().all(|&dilation| dilation == 1)
            && match (strides.first(), rows) {
                (Some(1), 1 | 3 | 5) => true,
                (Some(2), 3 | 5) => batch == 1 || channels >= 512 || (channels >= 256 && width >= 28),
                _ => false,
            }
    };
    groups > 1 && groups == input[1] && !channels_last && !cudnn_is_faster()
}
