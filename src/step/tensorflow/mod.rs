//! A step as TensorFlow runs it.

use super::{Job, Traced};
use crate::error::{Error, Result};

pub(super) fn trace(_job: &Job<'_>) -> Result<Traced> {
    Err(Error::option("TensorFlow is not supported"))
}
