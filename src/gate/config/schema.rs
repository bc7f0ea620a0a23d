//! The JSON Schema of the gate's file, for editors.

use serde_json::{Map, Value, json};

use super::keys::{Form, Key};
use super::yaml::VERSION;

pub(crate) fn schema() -> String {
    let text = |description: &str| json!({"type": "string", "description": description});
    let list_of = |kind: &str| json!({"type": "array", "items": {"$ref": format!("#/definitions/{kind}")}});
    let name = ("name", text("A name for reports and the baseline"));
    let scenarios = ("scenarios", list_of("scenario"));
    let path = ("path", text("An ONNX file, a recording or a glob, relative to this file"));
    let mut model = section(&[path, name.clone(), scenarios.clone()]);
    model["type"] = json!(["object", "string"]);

    let mut definitions = Map::new();
    definitions.extend([("model".to_owned(), model), ("scenario".to_owned(), section(&[name]))]);
    definitions.extend(Key::all().map(|key| (key.name().to_owned(), value_of(key))));
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "vramplan.yaml",
        "description": "The models that `vramplan gate` checks, and their budgets",
        "type": "object",
        "required": ["models"],
        "additionalProperties": false,
        "patternProperties": {"^(x[-_]|\\.|\\$schema$)": {"description": "Ignored: a place for anchors"}},
        "properties": {
            "version": {"const": VERSION, "description": "The version of this format"},
            "baseline": text("The baseline file, relative to this file [default: vramplan.baseline.json]"),
            "defaults": section(&[scenarios]),
            "models": list_of("model"),
        },
        "definitions": definitions,
    });
    format!("{schema:#}\n")
}

/// A mapping with every flag's key, in both spellings, and its `own`.
fn section(own: &[(&str, Value)]) -> Value {
    let reference = |key: Key| json!({"$ref": format!("#/definitions/{}", key.name())});
    let mut properties: Map<_, _> = own.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
    properties.extend(Key::all().map(|key| (key.name().to_owned(), reference(key))));
    let dashed = Key::all().filter(|key| key.name().contains('-'));
    let underscored: Map<_, _> =
        dashed.map(|key| (format!("^{}$", key.name().replace('-', "_")), reference(key))).collect();
    json!({"type": "object", "additionalProperties": false, "properties": properties, "patternProperties": underscored})
}

fn value_of(key: Key) -> Value {
    let scalar = json!({"type": ["string", "number"]});
    let list = |items: &Value| json!({"type": "array", "items": items});
    let unset = json!({"const": []});
    let mut forms = match (key.form(), key.choices()) {
        (Form::Switch, _) => vec![json!({"type": "boolean"})],
        (Form::Axes, _) => vec![scalar, list(&json!({"type": "integer", "minimum": 1}))],
        (Form::Many, _) => vec![list(&scalar), scalar],
        (Form::One, choices) if choices.is_empty() => vec![scalar, unset],
        (Form::One, choices) => {
            // YAML reads an unquoted 2 or true as a number or a boolean.
            let unquoted = choices.iter().filter_map(|choice| choice.parse::<Value>().ok());
            vec![json!({"enum": unquoted.chain(choices.iter().map(|choice| json!(choice))).collect::<Value>()}), unset]
        }
    };
    forms.extend((key.name() == "input").then(|| json!({"type": "object"})));
    let help = key.0.get_help().map(ToString::to_string).unwrap_or_default();
    // The gate never looks at the machine that it runs on.
    json!({"description": help.replace(" [default: this machine's]", "").replace(". Repeatable", ""), "anyOf": forms})
}
