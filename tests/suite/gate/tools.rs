//! `init`, `strip` and the Action's script.

use std::fs;

use super::{GROWTH, Project, column, usual};
use crate::common::*;

#[test]
fn init_writes_a_file_that_the_gate_passes_and_replaces_none() {
    let project = Project::new(GROWTH);
    project.run(&["init"]).refused(&["exists already", "--force"]);
    let mut open = Net::new();
    let x = open.input("x", &[-1, 1, -1, -1]);
    let y = open.conv("stem", &x, [2, 1, 3, 3], 1);
    open.output(&y).save(project.path("more/odd #[1].onnx"));
    open.save(project.path(".venv/sample.onnx"));

    assert_eq!(project.run(&["init", "--force", "--gpu", "Tesla T4"]).code, 0);
    let (code, result) = project.gate(&[]);
    assert_eq!((code, column(&result["checks"], "path")), (0, vec!["models/net.onnx", "more/odd #[1].onnx"]));
    assert!(project.read("vramplan.yaml").contains("size: 512x512  # a guess"));
    vramplan_in(tempfile::tempdir().unwrap().path(), &["init"]).refused(&["no .onnx file"]);
}

#[test]
fn a_stripped_model_is_small_valid_and_gives_the_same_report() {
    let project = Project::new(GROWTH);
    let mut net = usual(256);
    for weight in &mut net.graph().initializer {
        weight.raw_data = vec![1; weight.dims.iter().product::<i64>() as usize * 4];
        (weight.data_location, weight.external_data) = Default::default();
    }
    net.save(project.path("net.onnx"));
    assert_eq!(project.run(&["strip", "net.onnx", "-o", "models/net.onnx"]).code, 0);

    let stripped = fs::read(project.path("models/net.onnx")).unwrap();
    assert!(stripped.len() * 200 < net.bytes().len());
    let decoded: onnx_protobuf::ModelProto = protobuf::Message::parse_from_bytes(&stripped).unwrap();
    assert_eq!(decoded.graph.node, net.model.graph.node);
    let report =
        |folder| vramplan_in(&project.path(folder), &["check", "net.onnx", "--gpu", "t4", "--format", "json"]).json();
    assert_eq!(report("models"), report(""));

    project.run(&["strip", "models/net.onnx"]);
    assert_eq!(fs::read(project.path("models/net.stripped.onnx")).unwrap(), stripped);
}

/// Runs the action's script in a clone of `project` that has only its last commit.
#[cfg(unix)]
fn run_action(project: &Project, config: &str, base: &str) -> Ran {
    let clone = tempfile::tempdir().unwrap();
    let url = format!("file://{}", project.path("").display());
    super::git(clone.path(), &["clone", "--quiet", "--depth=1", &url, "."]);
    let mut script = std::process::Command::new("bash");
    script.arg(repo("integrations/github-action.sh")).current_dir(clone.path());
    script.env("VRAMPLAN", env!("CARGO_BIN_EXE_vramplan")).env("CONFIG", config).env("BASE", base);
    script.env("GITHUB_STEP_SUMMARY", project.path("summary")).env("GITHUB_OUTPUT", project.path("output"));
    finish(script.env("RUNNER_TEMP", project.path("")), b"")
}

#[cfg(unix)]
#[test]
fn the_action_fetches_the_base_of_a_shallow_clone_and_writes_a_summary() {
    let project = Project::committed(GROWTH);
    project.git(&["branch", "trunk"]);
    usual(128).save(project.path("models/net.onnx"));
    project.commit();
    let ran = run_action(&project, "vramplan.yaml", "trunk");
    assert!(ran.code == 1 && ran.stdout.starts_with("::error file=models/net.onnx"), "{ran:#?}");
    assert!(project.read("summary").contains("| middle |") && project.read("output").contains("status=fail"));
}

#[cfg(unix)]
#[test]
fn the_action_fetches_as_far_as_the_merge_base_in_a_monorepo() {
    let project = Project::new(GROWTH);
    project.rename("vramplan.yaml", "services/vision/vramplan.yaml");
    project.rename("models", "services/vision/models");
    project.git(&["init", "--quiet", "--initial-branch=trunk"]);
    project.commit();
    project.git(&["branch", "topic"]);
    usual(8).save(project.path("services/vision/models/net.onnx"));
    project.commit();
    project.git(&["checkout", "--quiet", "topic"]);
    for text in ["one", "two", "three"] {
        project.write("README", text);
        project.commit();
    }
    for (config, base) in [("services/vision/vramplan.yaml", "trunk"), ("services/vision", "origin/trunk")] {
        let ran = run_action(&project, config, base);
        assert!(ran.code == 0 && ran.stdout.contains("1 passed") && ran.stdout.contains("merge base"), "{ran:#?}");
    }
}
