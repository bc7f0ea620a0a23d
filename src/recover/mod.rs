//! Undoes the exporter: turns a graph's operators back into the layers that were trained.

mod editor;
mod fuse;
mod keras;
mod lower;
mod operators;
mod provenance;
mod pytorch;
mod signature;

use crate::error::Result;
use crate::graph::Graph;
use crate::network::Network;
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
