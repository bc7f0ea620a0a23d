//! What a layer does, in terms that both frameworks share.

use smallvec::SmallVec;

use crate::units::{Axes, DType, Dims};

/// The operation of a layer. Inputs are `[x]` unless the variant lists them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    /// `[x, weight, bias?]`
    Conv {
        window: Window,
        groups: u64,
        transposed: bool,
    },
    /// `[x, weight, bias?]`, over the last axis of `x`. The weight is `[out, in]`.
    Linear,
    /// `[a, b]`, with broadcast batch axes.
    MatMul,
    /// `[a, b, ...]`
    Einsum,
    /// `[query, key, value, mask?]`, each `[batch, heads, length, width]`.
    Attention,
    /// `[x, scale, bias, mean, variance]`
    BatchNorm,
    /// `[x, scale?, bias?]`
    InstanceNorm,
    /// `[x, scale?, bias?]`
    GroupNorm {
        groups: u64,
    },
    /// `[x, scale?, bias?]`, over `axis` and those after it.
    LayerNorm {
        axis: usize,
    },
    /// `[x, scale?]`, over `axis` and those after it.
    RmsNorm {
        axis: usize,
    },
    LocalResponseNorm,
    Unary(Unary),
    /// `[x, slope]`
    PRelu,
    /// `[a, b]`; either may be a scalar.
    Binary(Binary),
    /// `[condition, a, b]`
    Where,
    Softmax {
        axis: usize,
        log: bool,
    },
    Pool {
        kind: Pooling,
        window: Window,
    },
    /// Pooling to a set output size.
    AdaptivePool(Pooling),
    /// `[x, indices]`
    MaxUnpool,
    Reduce {
        kind: Reduction,
        axes: Axes,
    },
    Resize(Interpolation),
    /// `[x, grid]`
    GridSample,
    Pad {
        constant: bool,
    },
    /// `[a, b, ...]`
    Concat {
        axis: usize,
    },
    /// One output for each part.
    Split {
        axis: usize,
    },
    /// Part of `x`, taken with `steps` along `axes`.
    Slice {
        axes: Axes,
        steps: SmallVec<[i64; 5]>,
    },
    /// One index along `axis`, which is dropped.
    Select {
        axis: usize,
    },
    /// `[x, indices]`: any lookup by a tensor of indices.
    Gather,
    /// `[x, indices, updates]`
    Scatter,
    /// Reshape, Flatten, Squeeze and Unsqueeze.
    Reshape,
    Transpose {
        order: Axes,
    },
    /// Broadcasts without copying.
    Expand,
    Tile,
    /// DepthToSpace and SpaceToDepth.
    PixelShuffle,
    /// A copy in a new order: flip, roll, the triangle of a matrix, a running sum.
    Rearrange,
    Cast(DType),
    Dropout,
    /// `[]`: a new tensor of constants or random numbers.
    Fill,
    Unknown(Unknown),
}

/// Why a node has no operation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unknown {
    /// There is no rule for its operator.
    Operator,
    /// There is no rule for the activation of this name, which an optimiser fused into it.
    FusedActivation(String),
    /// Reading it takes a shape or a list of axes that is not known.
    Axes,
}

impl Op {
    /// The family of the operation, in PyTorch's words. Baselines store these names, so they must not change.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Conv { .. } => "convolution",
            Self::Linear => "linear",
            Self::MatMul => "matmul",
            Self::Einsum => "einsum",
            Self::Attention => "scaled_dot_product_attention",
            Self::BatchNorm => "batch_norm",
            Self::InstanceNorm => "instance_norm",
            Self::GroupNorm { .. } => "group_norm",
            Self::LayerNorm { .. } => "layer_norm",
            Self::RmsNorm { .. } => "rms_norm",
            Self::LocalResponseNorm => "local_response_norm",
            Self::Unary(_) | Self::PRelu => "activation",
            Self::Binary(_) | Self::Where => "arithmetic",
            Self::Softmax { .. } => "softmax",
            Self::Pool { .. } | Self::AdaptivePool(_) | Self::MaxUnpool => "pooling",
            Self::Reduce { .. } => "reduction",
            Self::Resize(_) => "interpolate",
            Self::GridSample => "grid_sample",
            Self::Pad { .. } => "pad",
            Self::Concat { .. } => "cat",
            Self::Split { .. } | Self::Slice { .. } | Self::Select { .. } | Self::Gather | Self::Scatter => "indexing",
            Self::Reshape | Self::Transpose { .. } | Self::Expand => "reshape",
            Self::Tile | Self::PixelShuffle | Self::Rearrange => "copy",
            Self::Cast(_) => "to",
            Self::Dropout => "dropout",
            Self::Fill => "fill",
            Self::Unknown(_) => "unknown",
        }
    }
}

/// A sliding window over the spatial axes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Window {
    pub kernel: Dims,
    pub strides: Dims,
    pub dilations: Dims,
    pub padding: Padding,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Padding {
    #[default]
    Valid,
    /// As much as makes the output `ceil(input / stride)`.
    Same,
    /// For each spatial axis; not all 0.
    Explicit { before: Dims, after: Dims },
    /// The same, but it ran as a layer of its own, which made a padded copy. The exporter merged the two.
    SeparateLayer { before: Dims, after: Dims },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unary {
    Relu,
    /// ReLU6, Hardtanh and clamp.
    Clip,
    LeakyRelu,
    /// ELU, SELU and CELU.
    Elu,
    Silu,
    Gelu,
    Mish,
    HardSwish,
    HardSigmoid,
    Softplus,
    Sigmoid,
    Tanh,
    Exp,
    Log,
    Sqrt,
    Reciprocal,
    Neg,
    Abs,
    Erf,
    /// Any other smooth function whose gradient needs its input: sine, cosine and the like.
    Smooth,
    /// Rounding and the sign, whose gradient is zero.
    Step,
    /// A test that gives booleans.
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// The larger or the smaller of two.
    Extreme,
    Remainder,
    /// A comparison or a logical operation, which gives booleans.
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    Max,
    Average,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Mean,
    Sum,
    /// The largest or the smallest.
    Extreme,
    /// Norms, products and log-sum-exp, whose gradients need the input and the result.
    Norm,
    /// The position of the largest or the smallest.
    Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interpolation {
    Nearest,
    Linear,
    Cubic,
}
