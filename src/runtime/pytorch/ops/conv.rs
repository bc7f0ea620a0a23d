//! Convolutions (aten/src/ATen/native/Convolution.cpp and cudnn/ConvShared.cpp).

use smallvec::smallvec;

use crate::kernels::cudnn::{self, Convolution, Pass};
use crate::kernels::layout::{Format, Layout};
use crate::network::{Padding, Window};
use crate::runtime::pytorch::autograd::{Backward, Grads};
use crate::runtime::pytorch::tensor::Tensor;
use crate::runtime::pytorch::torch::Torch;
use crate::trace::Kind;
use crate::units::{DType, Dims};

pub(super) struct Settings<'a> {
    pub window: &'a Window,
    pub groups: u64,
    pub transposed: bool,
}

/// How one call runs: its memory format, and cuDNN's workspace for each pass.
#[derive(Clone, Copy)]
struct Plan {
    format: Format,
    forward: u64,
    input_gradient: u64,
    weight_gradient: u64,
}

impl Torch {
    pub(super) fn convolution(
        &mut self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        settings: &Settings<'_>,
        shape: &[u64],
    ) -> Option<Tensor> {
        (x.rank() > 2 && x.rank() == shape.len() && x.rank() == weight.rank()).then_some(())?;
        let padded = uneven_padding(x, settings).map(|padded| self.pad(x, true, &padded));
        let bias = bias.map(|bias| self.lowered(bias));
        let weight = self.lowered(weight);
        let x = self.lowered(padded.as_ref().unwrap_or(x));
        let plan = self.plan(&x, &weight, settings, shape);
        let staged_x = self.staged(&x, plan.format);
        let y = self.result(Layout::dense(shape, plan.format), if x.dtype.is_float() { x.dtype } else { weight.dtype });
        let staged_weight = self.staged(&weight, plan.format);
        self.workspace(plan.forward);
        drop((staged_x, staged_weight));
        let inputs: &[&Tensor] = match &bias {
            Some(bias) => &[&x, &weight, bias],
            None => &[&x, &weight],
        };
        Some(self.track("convolution_backward", inputs, &[&x, &weight], y, move |torch, back| {
            torch.convolution_backward(back, plan)
        }))
    }

    fn convolution_backward(&mut self, back: &Backward<'_>, plan: Plan) -> Grads {
        let (x, weight, grad) = (&back.saved[0], &back.saved[1], back.grad());
        let staged_weight = self.staged(weight, plan.format);
        let staged_x = back.needs(1).then(|| self.staged(x, plan.format));
        let staged_grad = self.staged(grad, plan.format);
        let mut grads: Grads = smallvec![];
        for (index, tensor, workspace) in [(0, x, plan.input_gradient), (1, weight, plan.weight_gradient)] {
            grads.push(back.needs(index).then(|| {
                let result = self.result(Layout::dense(tensor.shape(), plan.format), tensor.dtype);
                self.workspace(workspace);
                result
            }));
        }
        drop((staged_x, staged_grad));
        grads.push(back.needs(2).then(|| self.channel_sum(grad)));
        drop(staged_weight);
        grads
    }

    fn plan(&self, x: &Tensor, weight: &Tensor, settings: &Settings<'_>, shape: &[u64]) -> Plan {
        let channels_last = [x, weight].iter().any(|tensor| tensor.layout.suggested() == Format::ChannelsLast);
        let format = if channels_last { Format::ChannelsLast } else { Format::Contiguous };
        let Settings { window, groups, transposed } = *settings;
        let (input, output) = if transposed { (shape, x.shape()) } else { (x.shape(), shape) };
        let convolution = Convolution { input, output, window, groups, dtype: x.dtype, channels_last };
        let counted = self.conv_workspaces && (transposed || !is_native_depthwise(&convolution));
        let size = |pass| if counted { cudnn::workspace(&convolution, pass, self.architecture) } else { 0 };
        let (ahead, behind) =
            if transposed { (Pass::InputGradient, Pass::Forward) } else { (Pass::Forward, Pass::InputGradient) };
        Plan { format, forward: size(ahead), input_gradient: size(behind), weight_gradient: size(Pass::WeightGradient) }
    }

    fn workspace(&self, bytes: u64) {
        if bytes > 0 {
            self.allocate(Layout::contiguous(&[bytes]), DType::Uint8, Kind::Workspace, "cuDNN workspace");
        }
    }
}

/// PyTorch's convolutions pad both sides alike, so anything else was a separate `F.pad`, to this shape.
fn uneven_padding(x: &Tensor, settings: &Settings<'_>) -> Option<Dims> {
    let Window { kernel, strides, dilations, padding } = settings.window;
    let mut padded = x.layout.shape.clone();
    let mut is_uneven = matches!(padding, Padding::Explicit { before, after } if before != after);
    for (axis, dim) in padded[2..].iter_mut().enumerate() {
        let added = match padding {
            Padding::Valid => 0,
            Padding::Explicit { before, after } => before.get(axis)?.saturating_add(*after.get(axis)?),
            Padding::Same => {
                let stride = (*strides.get(axis)?).max(1);
                let reach = kernel.get(axis)?.saturating_sub(1).saturating_mul(*dilations.get(axis)?);
                reach.saturating_sub(dim.saturating_sub(1) % stride)
            }
        };
        is_uneven |= added % 2 == 1;
        *dim = dim.saturating_add(added);
    }
    (is_uneven && !settings.transposed).then_some(padded)
}

/// Depthwise layers use PyTorch's own kernel, with no workspace, unless they are channels-last or
/// among the fp16 cases where cuDNN is faster (`check_cudnn_depthwise_workload_with_filter`).
fn is_native_depthwise(convolution: &Convolution<'_>) -> bool {
    let Convolution { input, window, groups, dtype, channels_last, .. } = *convolution;
    let cudnn_is_faster = || {
        let (&[batch, channels, _, width], &[rows, columns]) = (input, &window.kernel[..]) else { return false };
        let suits = dtype == DType::Float16 && channels >= 32 && width >= 7 && rows == columns;
        suits
            && window.dilations.iter().all(|&dilation| dilation == 1)
            && match (window.strides.first(), rows) {
                (Some(1), 1 | 3 | 5) => true,
                (Some(2), 3 | 5) => batch == 1 || channels >= 512 || (channels >= 256 && width >= 28),
                _ => false,
            }
    };
    groups > 1 && groups == input[1] && !channels_last && !cudnn_is_faster()
}
