//! What an answer takes for granted, as values that reports list and verdicts pay for.

/// A default, or a reading of something that the input leaves open.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Guess {
    /// Programs match on it, so it never changes.
    pub id: &'static str,
    /// What was assumed. It may quote names from the model, unescaped.
    pub text: String,
    /// The option with which the user can say what is true.
    pub settled_by: Option<&'static str>,
    pub cost: Cost,
}

/// How a verdict allows for a guess being wrong.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cost {
    /// It does not: the guess is a default that the user can see, or is already the costlier reading.
    Nothing,
    /// The other reading cannot be replayed, so the margin grows by this share.
    Margin(f64),
}

impl Guess {
    pub fn new(id: &'static str, text: impl Into<String>) -> Self {
        Self { id, text: text.into(), settled_by: None, cost: Cost::Nothing }
    }

    pub fn settled_by(self, option: &'static str) -> Self {
        Self { settled_by: Some(option), ..self }
    }

    pub fn costing(self, cost: Cost) -> Self {
        Self { cost, ..self }
    }

    /// The share that it adds to the margin.
    pub fn margin(&self) -> f64 {
        match self.cost {
            Cost::Margin(share) => share,
            Cost::Nothing => 0.0,
        }
    }
}
