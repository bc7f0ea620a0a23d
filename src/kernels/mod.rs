//! What GPU kernels take beyond their results: workspaces, layout copies and partial sums.
//!
//! The rules are functions of shapes, strides, types and the card, so that any source of a trace can use them.

pub(crate) mod convolution;
pub(crate) mod cublas;
pub(crate) mod cudnn;
pub(crate) mod layout;
pub(crate) mod nccl;
pub(crate) mod recurrent;
pub(crate) mod reduction;
