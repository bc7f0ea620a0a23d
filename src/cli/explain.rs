//! `vramplan explain`.

use super::Answer;
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args) -> Result<Answer> {
    Err(Error::option("this command is not available"))
}
