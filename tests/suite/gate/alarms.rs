//! What must not fail, and the ways to accept what does.

use serde_json::{Value, json};

use super::{GROWTH, Project, notes, rules, usual, with_each_base};
use crate::common::*;

#[test]
fn what_trunk_did_after_the_branch_left_it_is_no_growth() {
    let project = Project::committed(GROWTH);
    project.git(&["branch", "topic"]);
    usual(8).save(project.path("models/net.onnx"));
    project.commit();
    project.git(&["branch", "trunk"]);
    project.git(&["checkout", "--quiet", "topic"]);
    project.write("README", "more");
    project.commit();
    let (code, result) = project.gate(&["--base", "trunk"]);
    assert_eq!(
        (code, &result["checks"][0]["base"]["growth"], result["merge_base"].is_string()),
        (0, &json!(0.0), true)
    );
}

#[test]
fn a_base_with_no_shared_history_is_compared_as_it_is() {
    let project = Project::committed(GROWTH);
    project.git(&["branch", "trunk"]);
    project.git(&["checkout", "--quiet", "--orphan", "apart"]);
    project.grow("models/net.onnx");
    project.commit();
    let (code, result) = project.gate(&["--base", "trunk"]);
    assert!(code == 1 && result["warnings"].to_string().contains("No merge base"), "{result:#}");
}

#[test]
fn a_change_that_mends_the_settings_or_adds_a_card_is_compared_under_todays() {
    let project = Project::committed(&GROWTH.replace("batch: 8", "batch: 8, freeze: no_such_layer"));
    assert_eq!(project.gate(&[]).0, 2);
    project.edit("no_such_layer", "stem");
    project.edit("rtx3090", "[rtx3090, t4]");
    let (code, result) = project.gate(&["--base", "HEAD"]);
    assert!(code == 0 && notes(&result).contains("run with today's"), "{result:#}");
    project.grow("models/net.onnx");
    assert_eq!(super::column(&project.gate(&["--base", "HEAD"]).1["checks"], "status"), ["fail", "fail"]);
}

#[test]
fn a_growth_failure_says_how_to_accept_it_and_that_works() {
    with_each_base(
        GROWTH,
        |_| {},
        |project, args| {
            project.grow("models/net.onnx");
            assert!(notes(&project.gate(args).1).contains("--update-baseline and commit vramplan.baseline.json"));
            assert_eq!([project.gate(&["--update-baseline"]).0, project.gate(args).0], [0, 0]);
        },
    );
}

/// The usual model, with a bias on its last layer that a fresh export would start at other values.
fn with_bias(width: i64, seed: f32) -> Net {
    let mut net = usual(width);
    let bias = net.floats(&[seed, -seed]);
    net.graph().node.iter_mut().rfind(|node| node.op_type == "Conv").unwrap().input.push(bias);
    net
}

/// A project whose baseline is from a version that counted half as much.
fn after_an_upgrade(edit: impl Fn(&mut Value)) -> Project {
    let project = Project::new(GROWTH);
    with_bias(32, 0.1).save(project.path("models/net.onnx"));
    project.gate(&["--update-baseline"]);
    let mut baseline: Value = serde_json::from_str(&project.read("vramplan.baseline.json")).unwrap();
    assert_eq!(baseline["vramplan_version"], env!("CARGO_PKG_VERSION"));
    baseline["vramplan_version"] = json!("0.0.9");
    let allocated = &mut baseline["models"]["models/net.onnx"]["rtx3090"]["peak"]["allocated"];
    *allocated = json!(allocated.as_u64().unwrap() / 2);
    edit(&mut baseline);
    project.write("vramplan.baseline.json", baseline.to_string());
    project
}

#[test]
fn a_figure_that_only_the_rules_moved_is_no_failure() {
    let project = after_an_upgrade(|_| {});
    with_bias(32, 0.7).save(project.path("models/net.onnx"));
    let (code, result) = project.gate(&[]);
    for words in ["Only vramplan's rules", "version 0.0.9", "--update-baseline"] {
        assert!(code == 0 && notes(&result).contains(words), "{words}: {result:#}");
    }
    with_bias(40, 0.7).save(project.path("models/net.onnx"));
    let (code, result) = project.gate(&[]);
    assert!(
        code == 1 && notes(&result).contains("Part of the change may come from vramplan's own rules"),
        "{result:#}"
    );
}

#[test]
fn a_baseline_without_fingerprints_names_the_rules_as_the_likely_cause() {
    let project = after_an_upgrade(|baseline| {
        baseline.as_object_mut().unwrap().remove("vramplan_version");
        baseline["models"]["models/net.onnx"]["rtx3090"].as_object_mut().unwrap().remove("fingerprint");
    });
    let (code, result) = project.gate(&[]);
    assert!(code == 1 && notes(&result).contains("most likely only vramplan's rules"), "{result:#}");
}

/// An unknown operator between two convolutions of these widths.
fn with_unknown(operator: &str, before: i64, after: i64) -> Net {
    let mut net = Net::new();
    let x = net.input("x", &[-1, 3, 128, 128]);
    let x = net.conv("before", &x, [before, 3, 3, 3], 1);
    let x = net.named("odd", operator, &[&x], &[]);
    let x = net.conv("after", &x, [after, before, 3, 3], 1);
    net.output(&x).clone()
}

#[test]
fn a_waiver_is_visible_and_covers_one_operator_of_one_model() {
    let config = format!("{GROWTH}    waive: acme.Magic\n    min-batch: 8\n");
    let save = |project: &Project, net: Net| net.save(project.path("models/net.onnx"));
    with_each_base(
        &config,
        |project| save(project, with_unknown("acme.Magic", 16, 16)),
        |project, args| {
            let (code, result) = project.gate(args);
            let check = &result["checks"][0];
            assert_eq!(
                json!([code, check["status"], check["verdict"], check["waived"]]),
                json!([0, "pass", "unknown", ["acme.Magic"]])
            );
            for format in ["text", "markdown", "github", "junit"] {
                assert!(
                    project.run(&[&["gate", "--format", format], args].concat()).stdout.contains("WAIVED: acme.Magic")
                );
            }
            save(project, with_unknown("acme.Magic", 128, 16));
            assert_eq!(rules(&project.gate(args).1), ["max-growth"]);
            save(project, with_unknown("acme.Magic", 16, 128));
            assert_eq!(project.gate(args).1["checks"][0]["not_compared"]["reason"], "waived");
            save(project, with_unknown("acme.Other", 16, 16));
            let (code, result) = project.gate(args);
            assert!(code == 2 && notes(&result).contains("The waiver for acme.Magic is not needed"), "{result:#}");
        },
    );
    Project::new(&GROWTH.replace("batch: 8", "waive: Magic")).run(&["gate"]).refused(&["'waive'", "every model"]);
}

#[test]
fn the_change_that_adds_a_waiver_can_pass_and_the_budget_still_holds() {
    let project = Project::committed(GROWTH);
    with_unknown("acme.Magic", 16, 16).save(project.path("models/net.onnx"));
    project.commit();
    project.write("vramplan.yaml", format!("{GROWTH}    waive: [Magic]\n"));
    assert_eq!(project.gate(&["--base", "HEAD"]).1["checks"][0]["status"], "pass");
    project.edit("batch: 8", "batch: 8, budget: 1MiB");
    assert_eq!(rules(&project.gate(&["--base", "HEAD"]).1), ["budget"]);
}
