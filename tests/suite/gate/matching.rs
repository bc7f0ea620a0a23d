//! A model that has grown is found again, however its path, its name or its settings have changed.

use std::fs;

use serde_json::json;

use super::{GROWTH, Project, chain, column, notes, rules, usual, with_each_base};

const PLAIN: &str = "defaults: {gpu: t4, batch: 8, max-growth: 5%}\nmodels:\n  - path: models/net.onnx\n";

#[track_caller]
fn assert_growth_is_caught(project: &Project, args: &[&str]) {
    let (code, result) = project.gate(args);
    assert_eq!((code, rules(&result)), (1, vec!["max-growth"]), "{args:?}: {result:#}");
}

#[test]
fn an_absolute_path_is_the_same_as_a_relative_one() {
    for relative in ["models/net.onnx", "models/*.onnx"] {
        let absolute = |project: &Project| project.path(relative).display().to_string();
        let respell = |project: &Project| project.edit("models/net.onnx", &absolute(project));
        with_each_base(PLAIN, respell, |project, args| {
            project.grow("models/net.onnx");
            assert_growth_is_caught(project, args);
            project.edit(&absolute(project), "./models/../models/net.onnx");
            assert_growth_is_caught(project, args);
        });
    }
}

#[test]
fn a_card_may_be_respelt_or_replaced() {
    with_each_base(
        PLAIN,
        |_| {},
        |project, args| {
            project.grow("models/net.onnx");
            project.edit("t4", "Tesla T4");
            assert_growth_is_caught(project, args);
            assert!(!notes(&project.gate(args).1).contains("settings"));
            project.edit("Tesla T4", "a100-40gb");
            assert_growth_is_caught(project, args);
            assert!(notes(&project.gate(args).1).contains("ran with --gpu=t4, and this check with --gpu=a100-40gb"));
        },
    );
}

#[test]
fn a_raised_batch_is_the_same_growth_against_either_base() {
    with_each_base(
        PLAIN,
        |_| {},
        |project, args| {
            let peak = |result: &serde_json::Value| result["checks"][0]["peak"].clone();
            let before = peak(&project.gate(args).1);
            project.edit("batch: 8", "batch: 32");
            let (code, result) = project.gate(args);
            assert_eq!((code, &result["checks"][0]["base"]["peak"]), (1, &before));
            assert!(
                notes(&result)
                    .contains("The settings changed: the base ran with --batch=8, and this check with --batch=32.")
            );
        },
    );
}

#[test]
fn a_lowered_batch_that_pays_for_a_larger_model_says_so() {
    with_each_base(
        PLAIN,
        |_| {},
        |project, args| {
            project.grow("models/net.onnx");
            let growth = project.gate(args).1["checks"][0]["base"]["growth"].as_f64().unwrap();
            project.edit("batch: 8", "batch: 1");
            let (code, result) = project.gate(args);
            let sentence = format!("With the base's settings, the peak would be {:+.1}%.", growth * 100.0);
            assert!(code == 0 && notes(&result).contains(&sentence), "{result:#}");
        },
    );
}

#[test]
fn scenarios_may_be_renamed_and_reordered() {
    let scenarios = "    scenarios: [{name: train, batch: 16}, {name: serve, mode: infer}, {batch: 2}, {batch: 4}]\n";
    with_each_base(
        &format!("{PLAIN}{scenarios}"),
        |_| {},
        |project, args| {
            project.edit(
                scenarios,
                "    scenarios: [{name: fit, batch: 64}, {batch: 4}, {name: run, mode: infer}, {batch: 2}]\n",
            );
            let result = project.gate(args).1;
            assert_eq!(column(&result["checks"], "status"), ["fail", "pass", "pass", "pass"], "{result:#}");
        },
    );
}

#[test]
fn the_next_version_of_a_model_is_compared_with_the_last() {
    let other = |project: &Project| {
        project.rename("models/net.onnx", "models/clf_v1.onnx");
        chain(&[("other", 5)]).save(project.path("models/other.onnx"));
    };
    with_each_base(GROWTH, other, |project, args| {
        fs::remove_file(project.path("models/clf_v1.onnx")).unwrap();
        fs::remove_file(project.path("models/other.onnx")).unwrap();
        // It shares no layer with the first version.
        let layers: Vec<_> = "abcdefghijkl".split_inclusive(|_| true).map(|name| (name, 96)).collect();
        chain(&layers).save(project.path("models/clf_v2.onnx"));
        assert_growth_is_caught(project, args);
        assert_eq!(project.gate(args).1["removed"], json!(["models/other.onnx"]));
    });
}

#[test]
fn an_entry_that_turns_to_a_larger_file_has_grown_though_neither_file_changed() {
    with_each_base(
        PLAIN,
        |project| project.grow("models/large.onnx"),
        |project, args| {
            project.edit("net.onnx", "large.onnx");
            assert_growth_is_caught(project, args);
        },
    );
}

#[test]
fn a_model_that_resembles_two_removed_ones_does_not_pass_against_the_larger() {
    let layers = |width| chain(&[("a", 8), ("b", 16), ("c", 24), ("d", width), ("e", 40), ("f", 2)]);
    let family = |project: &Project| {
        layers(32).save(project.path("models/small.onnx"));
        layers(512).save(project.path("models/large_1.onnx"));
    };
    with_each_base(GROWTH, family, |project, args| {
        fs::remove_file(project.path("models/small.onnx")).unwrap();
        fs::remove_file(project.path("models/large_1.onnx")).unwrap();
        layers(256).save(project.path("models/large_2.onnx"));
        assert_eq!(project.gate(args).1["checks"][0]["not_compared"]["reason"], "ambiguous");
    });
}

#[test]
fn a_moved_folder_keeps_each_model_with_its_own_past() {
    let runs = |project: &Project| {
        fs::remove_file(project.path("models/net.onnx")).unwrap();
        for (run, width) in [("a", 32), ("b", 256), ("c", 32)] {
            usual(width).save(project.path(&format!("models/{run}/model.onnx")));
        }
    };
    with_each_base(&GROWTH.replace("*.onnx", "*/*.onnx"), runs, |project, args| {
        project.rename("models", "nets/vision");
        project.edit("models/", "nets/vision/");
        project.grow("nets/vision/a/model.onnx");
        let result = project.gate(args).1;
        assert_eq!(column(&result["checks"], "status"), ["fail", "pass", "pass"]);
        assert_eq!(result["checks"][2]["base"]["path"], "models/c/model.onnx");
    });
}

#[test]
fn a_gate_file_that_has_moved_still_gives_the_old_settings() {
    let project = Project::committed(PLAIN);
    project.edit("batch: 8", "batch: 32");
    project.rename("vramplan.yaml", "vision/memory.yml");
    project.rename("models", "vision/models");
    assert_growth_is_caught(&project, &["vision/memory.yml", "--base", "HEAD"]);
}

#[test]
fn a_gate_that_is_new_runs_the_base_with_its_own_settings_and_says_so() {
    let project = Project::committed("not: [a, gate]");
    project.write("vramplan.yaml", PLAIN);
    project.grow("models/net.onnx");
    assert_growth_is_caught(&project, &["--base", "HEAD"]);
    assert!(project.run(&["gate", "--base", "HEAD"]).stdout.contains("run with today's settings"));
}

#[test]
fn a_model_in_a_submodule_is_compared_with_the_commit_that_the_base_had() {
    let (library, project) =
        (Project::committed(""), Project::committed(&GROWTH.replace("models/*.onnx", "'*/models/*.onnx'")));
    project.git(&["submodule", "--quiet", "add", &library.path("").to_string_lossy(), "zoo"]);
    project.commit();
    project.grow("zoo/models/net.onnx");
    super::git(&project.path("zoo"), &["commit", "--quiet", "--all", "--message", "Grow"]);
    project.commit();
    assert_growth_is_caught(&project, &["--base", "HEAD~1"]);
    project.git(&["mv", "zoo", "garden"]);
    assert_growth_is_caught(&project, &["--base", "HEAD~1"]);
}

#[test]
fn a_submodule_without_the_old_commit_is_not_compared() {
    let project = Project::committed(&PLAIN.replace("models/net", "zoo/net"));
    project.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{},zoo", "1".repeat(40))]);
    project.git(&["commit", "--quiet", "--message", "Add a submodule"]);
    project.grow("zoo/net.onnx");
    assert_eq!(project.gate(&["--base", "HEAD"]).1["checks"][0]["not_compared"]["reason"], "unfetched-submodule");
}

#[cfg(unix)]
#[test]
fn a_glob_follows_linked_folders_and_survives_loops() {
    let links = |project: &Project| {
        project.rename("models/net.onnx", "store/net.onnx");
        for (target, link) in [
            ("../store", "models/linked"),
            ("..", "models/up"),
            ("../models", "store/back"),
            ("nowhere", "models/broken"),
        ] {
            std::os::unix::fs::symlink(target, project.path(link)).unwrap();
        }
    };
    with_each_base(&GROWTH.replace("*.onnx", "**/*.onnx"), links, |project, args| {
        project.grow("store/net.onnx");
        assert_growth_is_caught(project, args);
        let result = project.gate(args).1;
        assert_eq!(
            (column(&result["checks"], "path"), &result["removed"]),
            (vec!["models/linked/net.onnx"], &json!([]))
        );
    });
}

#[test]
fn a_recording_is_followed_and_compared_as_a_model_is() {
    let text = fs::read_to_string(crate::common::repo("tests/data/recordings/version_1.json")).unwrap();
    let config = "defaults: {gpu: t4, batch: 8, max-growth: 5%}\nmodels: [{path: steps/*.json, batch: []}]\n";
    with_each_base(
        config,
        |project| project.write("steps/train.json", &text),
        |project, args| {
            fs::remove_file(project.path("steps/train.json")).unwrap();
            project.write("steps/fit.json", text.replace('\n', "\r\n"));
            let (code, result) = project.gate(args);
            assert_eq!((code, &result["checks"][0]["base"]["growth"]), (0, &json!(0.0)));

            let mut recording: serde_json::Value = serde_json::from_str(&text).unwrap();
            for block in recording["blocks"].as_array_mut().unwrap() {
                block[0] = json!(block[0].as_u64().unwrap() * 2);
            }
            project.write("steps/fit.json", recording.to_string());
            assert_growth_is_caught(project, args);
        },
    );
}
