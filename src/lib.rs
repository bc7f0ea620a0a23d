//! Predicts the peak GPU memory of training a conv net from its ONNX file, with no GPU and no weights.
//!
//! Open a [`Model`] once, describe a [`Run`], and ask [`check`], [`largest_batch`], [`largest_size`] or
//! [`sweep`] about it. [`explain()`] reads an out-of-memory log.
//!
//! ```
//! use vramplan::{Model, Run, Size, Verdict};
//!
//! let model = Model::open("models/unet.onnx")?;
//! let mut run = Run::default();
//! run.gpu = Some("rtx3070".to_owned());
//! run.batch = Some(2);
//! run.size = Some(Size(vec![1024]));
//! assert_eq!(vramplan::check(&model, &run)?.verdict, Some(Verdict::Oom));
//! assert_eq!(vramplan::largest_batch(&model, &run)?.batch, 1);
//! # Ok::<(), vramplan::Error>(())
//! ```

mod allocator;
mod api;
mod cards;
#[doc(hidden)]
pub mod cli;
mod error;
mod explain;
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod graph;
mod guess;
mod index;
mod kernels;
mod model;
mod network;
mod onnx;
mod output;
mod plan;
mod recording;
mod recover;
mod report;
mod run;
mod runtime;
mod shape;
#[cfg(test)]
mod tests;
mod trace;
mod units;
mod workload;

pub use api::{check, largest_batch, largest_size, sweep};
pub use error::{Error, ErrorKind, Result};
pub use explain::{Cause, Explanation, explain};
pub use model::Model;
pub use plan::{Axis, Finding, LargestBatch, LargestSize, Peak, Remedy, Report, Sweep, SweepRun, Verdict};
pub use run::{
    Activations, ConvWorkspace, FoldedNorm, Framework, GraphOptimization, InputLayout, InputShape, Keras, Loss, Mode,
    Optimizer, Precision, Run, Share, Size, Version,
};
pub use units::Bytes;
