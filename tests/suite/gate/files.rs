//! No command writes over an input or a file of another kind, and a run that fails writes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::{GROWTH, Project, usual};
use crate::common::*;

impl Project {
    fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let entries = walkdir::WalkDir::new(self.path("")).into_iter().map(|entry| entry.unwrap().into_path());
        entries.filter(|path| path.is_file()).map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    /// Runs a command that must leave every file as it was.
    #[track_caller]
    fn run_harmlessly(&self, args: &[&str]) -> Ran {
        let before = self.contents();
        let ran = self.run(args);
        assert!(self.contents() == before, "{args:?} changed a file: {ran:#?}");
        ran
    }
}

#[test]
fn an_update_that_fails_leaves_the_baseline_as_it_was() {
    for (from, to, code) in [("models/*", "nets/*", 2), ("batch: 8", "batch: 16, budget: 1MiB", 1)] {
        let project = Project::new(GROWTH);
        project.gate(&["--update-baseline"]);
        project.edit(from, to);
        let ran = project.run_harmlessly(&["gate", "--update-baseline"]);
        assert!(ran.code == code && ran.stderr.contains("Did not write vramplan.baseline.json"), "{ran:#?}");
    }
}

#[test]
fn a_report_replaces_no_input_and_nothing_but_a_report() {
    let project = Project::new(GROWTH);
    project.write("README.md", "# Models\n");
    project.write("tests.xml", "<?xml version=\"1.0\"?>\n<testsuites name=\"pytest\"/>");
    let inputs = ["vramplan.yaml", "models/../vramplan.yaml", "models/net.onnx", "vramplan.baseline.json"];
    for (files, words) in [(&inputs[..], "inputs"), (&["README.md", "tests.xml"], "not a report")] {
        for file in files {
            let ran =
                project.run_harmlessly(&["gate", "--report", "json=fine.json", "--report", &format!("junit={file}")]);
            ran.refused(&[file, words]);
            assert!(ran.stdout.contains("models/net.onnx"), "{ran:#?}");
        }
    }
    project.run_harmlessly(&["gate", "--report", "json=out", "--report", "junit=./out"]).refused(&["two outputs"]);
    project.run_harmlessly(&["gate", "--update-baseline", "--report", "json=vramplan.baseline.json"]).refused(&["two"]);
}

#[cfg(unix)]
#[test]
fn a_link_does_not_hide_an_input() {
    let project = Project::new(GROWTH);
    std::os::unix::fs::symlink("vramplan.yaml", project.path("report.xml")).unwrap();
    project.run_harmlessly(&["gate", "--report", "junit=report.xml"]).refused(&["report.xml", "inputs"]);
    project.rename("vramplan.yaml", "notes.txt");
    project.write("notes.txt", "Some notes");
    std::os::unix::fs::symlink("notes.txt", project.path("vramplan.yaml")).unwrap();
    project.run_harmlessly(&["init", "--force", "--gpu", "t4"]).refused(&["would be lost"]);
}

#[test]
fn a_report_that_cannot_be_written_is_named_and_the_printed_one_stays() {
    let project = Project::new(GROWTH);
    for path in ["missing/report.xml", "models"] {
        let ran = project.run_harmlessly(&["gate", "--update-baseline", "--report", &format!("junit={path}")]);
        ran.refused(&[&format!("cannot write {path}")]);
        assert!(ran.stdout.contains("models/net.onnx") && !ran.stderr.contains("Wrote"), "{ran:#?}");
    }
}

#[test]
fn the_baseline_replaces_no_other_file() {
    let others = [r#"{"top1": 0.76}"#, r#"{"schema_version": 1, "models": {"net": {"top1": 0.76}}}"#, "top1,0.76"];
    for content in others {
        let project = Project::new(&format!("baseline: accuracy_baseline.json\n{GROWTH}"));
        project.write("accuracy_baseline.json", content);
        project.run_harmlessly(&["gate", "--update-baseline"]).refused(&["accuracy_baseline.json is not a baseline"]);
    }
    Project::new(&format!("baseline: vramplan.yaml\n{GROWTH}"))
        .run_harmlessly(&["gate", "--update-baseline"])
        .refused(&["not a baseline"]);
}

#[test]
fn a_named_baseline_with_a_merge_conflict_can_be_written_again() {
    let project = Project::new(&format!("baseline: sizes.json\n{GROWTH}"));
    project.gate(&["--update-baseline"]);
    let whole = project.read("sizes.json");
    project.write("sizes.json", whole.replace("\"peak\"", "<<<<<<< HEAD\n\"peak\""));
    assert_eq!((project.gate(&["--update-baseline"]).0, project.read("sizes.json")), (0, whole));
}

#[test]
fn strip_never_destroys_weights_or_a_good_copy() {
    let project = Project::new(GROWTH);
    let mut trained = usual(32);
    for weight in &mut trained.graph().initializer {
        weight.raw_data = vec![1; weight.dims.iter().product::<i64>() as usize * 4];
        (weight.data_location, weight.external_data) = Default::default();
    }
    trained.save(project.path("trained.onnx"));
    // The data file of both models in that folder.
    project.write("models/weights.bin", [7; 4096]);
    usual(64).save(project.path("models/other.onnx"));

    for output in
        ["models/../models/net.onnx", "models/weights.bin", "models/other.onnx", "trained.onnx", "vramplan.yaml"]
    {
        project.run_harmlessly(&["strip", "models/net.onnx", "-o", output]).refused(&[output, "would be lost"]);
    }
    project.run_harmlessly(&["strip", "vramplan.yaml", "-o", "models/net.onnx"]).refused(&["text file"]);
    assert_eq!([0, 1].map(|_| project.run(&["strip", "trained.onnx"]).code), [0, 0]);
}
