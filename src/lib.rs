//! Predicts the peak GPU memory of training a conv net from its ONNX file.

mod allocator;
mod cards;
#[doc(hidden)]
pub mod cli;
mod error;
mod explain;
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod graph;
mod model;
mod onnx;
mod plan;
mod recover;
mod report;
mod run;
mod shape;
mod step;

pub use error::{Error, ErrorKind, Result};
pub use explain::{Cause, Explanation, explain};
pub use graph::Bytes;
pub use model::Model;
pub use plan::*;
pub use run::{
    Activations, ConvWorkspace, FoldedNorm, Framework, InputLayout, InputShape, Keras, Loss, Mode, Optimizer,
    Precision, Run, Share, Size,
};
