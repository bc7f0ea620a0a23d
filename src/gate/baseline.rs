//! The baseline file: the accepted profile of each check, for models that are not kept in git.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::profile::{Footprint, Profile};
use super::{config, files};
use crate::error::{Error, Result};

const VERSION: u64 = 1;

/// By model path, then by the check's label.
#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Baseline {
    pub models: BTreeMap<String, BTreeMap<String, Accepted>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Accepted {
    pub flags: String,
    #[serde(flatten)]
    pub profile: Profile,
}

impl Baseline {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let refuse = |why: String| {
            Error::option(why).at(path.display()).with_hint("write it again with `vramplan gate --update-baseline`")
        };
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| Error::io(format!("cannot read {}: {error}", path.display())))?,
        };
        let damaged = |error: serde_json::Error| refuse(format!("not a baseline, or a damaged one: {error}"));
        let document: Value = serde_json::from_str(&config::decode(&bytes)).map_err(damaged)?;
        match document["schema_version"].as_u64() {
            Some(VERSION) => serde_json::from_value(document).map_err(damaged),
            other => Err(refuse(format!("its schema_version is {}, and this vramplan reads {VERSION}", json!(other)))),
        }
    }

    pub fn get(&self, path: &str, label: &str) -> Option<&Accepted> {
        self.models.get(path)?.get(label)
    }

    pub fn insert(&mut self, path: &str, label: &str, accepted: Accepted) {
        self.models.entry(path.to_owned()).or_default().insert(label.to_owned(), accepted);
    }

    /// Sorted, with a line for each figure and each layer, so that a diff shows just what changed.
    pub fn write(&self, path: &Path) -> Result<()> {
        let checks = |checks: &BTreeMap<String, Accepted>| {
            object(2, checks.iter().map(|(label, check)| (&**label, check.text())))
        };
        let models = object(1, self.models.iter().map(|(path, model)| (&**path, checks(model))));
        let text = object(0, [("schema_version", VERSION.to_string()), ("models", models)].into_iter());
        files::replace(path, (text + "\n").as_bytes())
    }
}

impl Accepted {
    fn text(&self) -> String {
        let row = |Footprint { name, op, weight, output, bytes }: &Footprint| {
            json!([name, op, weight, output, bytes]).to_string()
        };
        let figures = json!(self.profile.figures);
        let figures = figures.as_object().into_iter().flatten().map(|(key, value)| (&**key, value.to_string()));
        let layers = block(4, ['[', ']'], self.profile.layers.iter().map(row));
        object(3, [("flags", json!(self.flags).to_string())].into_iter().chain(figures).chain([("layers", layers)]))
    }
}

fn object<'a>(depth: usize, fields: impl Iterator<Item = (&'a str, String)>) -> String {
    block(depth, ['{', '}'], fields.map(|(key, value)| format!("{}: {value}", json!(key))))
}

fn block(depth: usize, [open, close]: [char; 2], items: impl Iterator<Item = String>) -> String {
    let indent = "  ".repeat(depth);
    let lines: Vec<String> = items.map(|item| format!("\n{indent}  {item}")).collect();
    format!("{open}{}\n{indent}{close}", lines.join(","))
}
