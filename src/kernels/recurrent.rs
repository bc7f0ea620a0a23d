//! What cuDNN takes to run one recurrent layer over a whole sequence.

/// The kind of recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cell {
    Lstm,
    Gru,
    /// One `tanh` or ReLU.
    Plain,
}

impl Cell {
    pub fn gates(self) -> u64 {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
            Self::Plain => 1,
        }
    }

    /// The reserve space, which lasts until the backward pass, in values for each element of the layer's output.
    pub fn reserve(self) -> u64 {
        match self {
            Self::Lstm | Self::Gru => 5,
            Self::Plain => 2,
        }
    }
}
