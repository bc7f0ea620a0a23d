//! What was written against a release, or stored by one, still works. These tests are added to and never edited.

mod program_4bcc5c5;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use crate::common::{repo, vramplan, vramplan_in};

#[derive(Deserialize)]
struct Interface {
    /// By command, then by flag: the values that it takes.
    flags: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    samples: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    command: String,
    exit: i32,
    fields: BTreeSet<String>,
}

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(repo("tests/data/released")).unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    folders
}

fn interfaces() -> impl Iterator<Item = Interface> {
    releases()
        .into_iter()
        .map(|folder| serde_json::from_slice(&fs::read(folder.join("interface.json")).unwrap()).unwrap())
}

/// The path and the type of each value that is not null, as `measure/interface.py` spells them.
fn collect_fields(value: &Value, path: &str, fields: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(parts) => {
            for (name, part) in parts {
                collect_fields(part, &format!("{path}.{name}"), fields);
            }
            return;
        }
        Value::Array(parts) => {
            for part in parts {
                collect_fields(part, &format!("{path}[]"), fields);
            }
            return;
        }
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    fields.insert(format!("{path} {kind}"));
}

#[test]
fn every_flag_and_value_is_still_offered() {
    for (command, flags) in interfaces().flat_map(|interface| interface.flags) {
        let help = vramplan(&[&command, "-h"]).stdout;
        let words: BTreeSet<_> = help.split([' ', '\n', ',', '[', ']']).collect();
        for word in flags.keys().chain(flags.values().flatten()) {
            assert!(words.contains(word.as_str()), "`vramplan {command}` has lost {word}");
        }
    }
}

#[test]
fn every_exit_code_and_json_field_is_kept() {
    for sample in interfaces().flat_map(|interface| interface.samples) {
        let ran = vramplan(&sample.command.split(' ').chain(["--format", "json"]).collect::<Vec<_>>());
        let mut fields = BTreeSet::new();
        collect_fields(&ran.json(), "", &mut fields);
        let lost: Vec<_> = sample.fields.difference(&fields).collect();
        assert_eq!((ran.code, lost), (sample.exit, vec![]), "{}", sample.command);
    }
}

#[test]
fn gate_files_baselines_and_stripped_models_open_whole() {
    for folder in releases() {
        let ran = vramplan_in(&folder, &["gate", "--format", "json"]);
        let result = ran.json();
        let baseline: Value =
            serde_json::from_slice(&fs::read(folder.join("vramplan.baseline.json")).unwrap()).unwrap();
        assert_eq!(ran.code, 0, "{ran:#?}");
        let checks = result["checks"].as_array().unwrap();
        let stored = baseline["models"].as_object().unwrap().values().map(|model| model.as_object().unwrap().len());
        assert_eq!(checks.len(), stored.sum::<usize>());
        for check in checks {
            let entry = &baseline["models"][check["path"].as_str().unwrap()][check["label"].as_str().unwrap()];
            assert!(entry["peak"].is_object() && check["base"]["peak"] == entry["peak"], "{check}");
        }
    }
}
