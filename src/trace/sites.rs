//! The names of the places in a step.

use std::ops::Range;

use crate::index::typed_index;

typed_index! {
    /// The number of a layer.
    LayerId
}

typed_index! {
    /// The number of a block.
    BlockId
}

/// One call of a module: a run of consecutive layers.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// The module's whole path: `layer1.0`.
    pub name: String,
    pub parent: Option<BlockId>,
    pub layers: Range<usize>,
}
