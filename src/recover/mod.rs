//! Undoes the exporter: turns a graph's operators back into the layers that were trained.

mod keras;
mod network;
mod op;

pub(crate) use network::{Block, BlockId, Layer, LayerId, Network, Origin, ShapeSource, Tensor, TensorId};
pub(crate) use op::{Axes, Binary, Interpolation, Op, Padding, Pooling, Reduction, Unary, Window};
