//! The budgets file, and the comparison of a model with its base.
