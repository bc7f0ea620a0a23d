//! Who runs a network: its step, its allocator, its overhead, the options that apply, and the code for a remedy.
//!
//! A runtime is a folder here, a value of `--framework`, and its line in [`of`].

mod contract;
mod onnxruntime;
mod pytorch;
mod tensorflow;

use crate::run::Framework;
pub(crate) use contract::{FileJob, FileRun, Job, Runtime, Simulation};
#[cfg(test)]
pub(crate) use pytorch::PyTorch;

pub(crate) const PYTORCH: &dyn Runtime = &pytorch::PyTorch { copies_steps: true };
pub(crate) const TENSORFLOW: &dyn Runtime = &tensorflow::TensorFlow;

pub(crate) fn of(framework: Framework) -> &'static dyn Runtime {
    match framework {
        Framework::Pytorch => PYTORCH,
        Framework::Tensorflow => TENSORFLOW,
        Framework::Onnxruntime => &onnxruntime::OnnxRuntime,
    }
}
