//! Undoes the exporter: turns a graph's operators back into the layers that were trained.

mod editor;
mod fuse;
mod keras;
mod lower;
mod network;
mod op;
mod operators;
mod patterns;
mod provenance;
mod pytorch;
mod signature;

pub(crate) use network::{Block, BlockId, Layer, LayerId, Network, Origin, ShapeSource, Tensor, TensorId};
pub(crate) use op::{Axes, Binary, Interpolation, Op, Padding, Pooling, Reduction, Unary, Window};

use crate::error::Result;
use crate::graph::Graph;
use crate::run::{Framework, Run};
use crate::shape::Shapes;
use signature::Signature;

/// Recovers the trained network. `shapes` may be those of any batch and size that it takes.
pub(crate) fn recover(graph: &Graph, shapes: &Shapes, framework: Framework, run: &Run) -> Result<Network> {
    let signature = Signature::of(graph);
    let network = fuse::fuse(lower::lower(graph, shapes, &signature), graph, shapes);
    let mut network = match framework {
        Framework::Pytorch => pytorch::restore(network, graph, shapes, &signature, run),
        Framework::Tensorflow => keras::restore(network, graph, shapes, run)?,
    };
    if !run.denies_dropout() {
        network.add_dropout(&run.dropout)?;
    }
    Ok(network)
}
