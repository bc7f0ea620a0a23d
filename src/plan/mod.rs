//! The verdict on a run, its findings, searches and remedies.
