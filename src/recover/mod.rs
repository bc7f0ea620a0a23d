//! Undoes the exporter: turns a graph's operators back into the layers that were trained.

mod editor;
mod exporter;
mod fuse;
mod keras;
mod lower;
mod operators;
mod provenance;
mod pytorch;
mod reading;
mod signature;
mod wording;

pub(crate) use exporter::Exporter;
pub(crate) use reading::Reading;

use crate::error::Result;
use crate::graph::Graph;
use crate::network::Network;
use crate::shape::Shapes;
use reading::Dropout;
use signature::Signature;

/// Recovers the trained network from a graph and its shapes at one batch and size.
pub(crate) fn recover(graph: &Graph, shapes: &Shapes, exporter: Exporter, reading: &Reading) -> Result<Network> {
    let signature = Signature::of(graph);
    let network = fuse::fuse(lower::lower(graph, shapes, &signature), graph, shapes);
    let mut network = match exporter {
        Exporter::Pytorch | Exporter::Other => pytorch::restore(network, graph, shapes, &signature, reading),
        Exporter::Tf2onnx => keras::restore(network, graph, shapes, reading),
    };
    if let Dropout::After(patterns) = &reading.dropout {
        network.add_dropout(patterns)?;
    }
    Ok(network)
}
