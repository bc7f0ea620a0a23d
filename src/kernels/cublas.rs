//! What cuBLAS needs for one matrix product.

use super::layout::Layout;
use crate::cards::Architecture;
use crate::units::MIB;

/// cuBLAS's workspace, taken for each call (aten/src/ATen/cuda/CublasHandlePool.cpp): `:4096:2:16:8`,
/// and 32 MiB from Hopper on.
const CUBLAS_WORKSPACE: u64 = 8_519_680;
const CUBLAS_WORKSPACE_FROM_HOPPER: u64 = 32 * MIB;
/// cuBLASLt's, for a product that adds a bias (aten/src/ATen/cuda/CUDABlas.cpp).
const CUBLASLT_WORKSPACE: u64 = MIB;

pub(crate) fn workspace(adds_bias: bool, architecture: Architecture) -> u64 {
    match adds_bias {
        true => CUBLASLT_WORKSPACE,
        false if architecture >= Architecture(90) => CUBLAS_WORKSPACE_FROM_HOPPER,
        false => CUBLAS_WORKSPACE,
    }
}

/// It reads a matrix by rows or by columns. An operand with any other strides is copied first.
pub(crate) fn can_read(operand: &Layout) -> bool {
    operand.strides.iter().rev().take(2).any(|&stride| stride == 1) && operand.strides.iter().all(|&stride| stride > 0)
}
