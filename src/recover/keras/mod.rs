//! Recovers Keras layers from the output of tf2onnx and of Keras 3's own export.

use super::Network;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::run::Run;
use crate::shape::Shapes;

/// Turns the lowered operators into the layers of the Keras model, under their Keras names.
pub(super) fn restore(_network: Network, _graph: &Graph, _shapes: &Shapes, _run: &Run) -> Result<Network> {
    Err(Error::option("Keras models are not supported"))
}
