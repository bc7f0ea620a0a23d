//! Works out the shape of every value, at any batch and size.

use crate::error::Result;
use crate::graph::{DType, Elements, Graph, NodeId, ValueId};
use crate::run::Run;

/// What is worked out once for a graph: each node's rule, and how baked constants follow the input.
#[derive(Debug)]
pub(crate) struct Shaper;

impl Shaper {
    pub fn new(_graph: &Graph) -> Result<Self> {
        Ok(Self)
    }

    /// Reads the run's `batch`, `size`, `input` and `input_layout`. A size that the network cannot
    /// take is an error of kind `Shape`.
    pub fn infer(&self, _graph: &Graph, _run: &Run) -> Result<Shapes> {
        Ok(Shapes::default())
    }
}

/// The shapes of one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shapes {
    pub batch: u64,
    /// Every spatial axis of the main input.
    pub size: Vec<u64>,
    /// Defaults and guesses, as sentences for the report.
    pub assumptions: Vec<String>,
    /// Each node whose own rule is missing or cannot answer, with the reason.
    pub unknown: Vec<(NodeId, String)>,
}

impl Shapes {
    pub fn shape(&self, _value: ValueId) -> Option<&[u64]> {
        None
    }

    pub fn dtype(&self, _value: ValueId) -> Option<DType> {
        None
    }

    /// The elements of a small tensor that is stored, or computed from stored ones and shapes.
    pub fn elements(&self, _value: ValueId) -> Option<&Elements> {
        None
    }
}
