//! A step as PyTorch runs it.

use super::{Job, Traced};
use crate::error::{Error, Result};

pub(super) fn trace(_job: &Job<'_>) -> Result<Traced> {
    Err(Error::option("PyTorch is not supported"))
}
