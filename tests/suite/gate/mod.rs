//! The CI gate, and `init`, `diff` and `strip`, as a platform engineer would use them.

mod alarms;
mod config;
mod files;
mod formats;
mod history;
mod matching;
mod not_compared;
#[cfg(unix)]
mod random_edits;
mod tools;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::*;
use serde_json::Value;

/// A chain of convolutions, each with the given name and width, and a ReLU after it.
fn chain(layers: &[(&str, i64)]) -> Net {
    let mut net = Net::new();
    let (mut x, mut channels) = (net.input("x", &[-1, 3, 128, 128]), 3);
    for &(name, width) in layers {
        let y = net.conv(name, &x, [width, channels, 3, 3], 1);
        (x, channels) = (net.named(&format!("/{name}/Relu"), "Relu", &[&y], &[]), width);
    }
    net.output(&x).clone()
}

fn usual(middle: i64) -> Net {
    chain(&[("stem", 16), ("middle", middle), ("late", 24), ("head", 2)])
}

const GROWTH: &str = "defaults: {gpu: rtx3090, batch: 8, max-growth: 5%}\nmodels:\n  - path: models/*.onnx\n";

/// A scratch folder with a gate file and `models/net.onnx`.
struct Project(tempfile::TempDir);

impl Project {
    fn new(config: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("vramplan.yaml", config);
        usual(32).save(project.path("models/net.onnx"));
        project
    }

    fn committed(config: &str) -> Self {
        let project = Self::new(config);
        project.git(&["init", "--quiet"]);
        project.commit();
        project
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Replaces some text in the gate's file.
    fn edit(&self, from: &str, to: &str) {
        let config = self.read("vramplan.yaml");
        assert!(config.contains(from));
        self.write("vramplan.yaml", config.replace(from, to));
    }

    fn grow(&self, path: &str) {
        usual(256).save(self.path(path));
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn git(&self, args: &[&str]) {
        git(self.0.path(), args);
    }

    fn commit(&self) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--message", "Change"]);
    }

    fn run(&self, args: &[&str]) -> Ran {
        vramplan_in(self.0.path(), args)
    }

    /// The gate's exit status and its JSON.
    #[track_caller]
    fn gate(&self, args: &[&str]) -> (i32, Value) {
        let ran = self.run(&[&["gate", "--format", "json"], args].concat());
        (ran.code, ran.json())
    }
}

/// Runs `test` on a committed project with `--base`, and on one that has a baseline.
fn with_each_base(config: &str, prepare: impl Fn(&Project), test: impl Fn(&Project, &[&str])) {
    for args in [&["--base", "HEAD"][..], &[]] {
        let project = Project::new(config);
        prepare(&project);
        project.git(&["init", "--quiet"]);
        project.commit();
        if args.is_empty() {
            assert_eq!(project.gate(&["--update-baseline"]).0, 0);
        }
        test(&project, args);
    }
}

/// The rules that the first check breaks.
fn rules(result: &Value) -> Vec<&str> {
    column(&result["checks"][0]["problems"], "rule")
}

/// The notes of the first check, as one text.
fn notes(result: &Value) -> String {
    result["checks"][0]["notes"].to_string()
}

fn git(folder: &Path, args: &[&str]) {
    let mut git = Command::new("git");
    git.current_dir(folder).env("GIT_CONFIG_GLOBAL", folder.join("none")).env("GIT_CONFIG_NOSYSTEM", "1");
    git.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE").env_remove("GIT_WORK_TREE");
    let ran = finish(
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"])
            .args(args),
        b"",
    );
    assert_eq!(ran.code, 0, "{ran:#?}");
}

/// One field of each object in a list.
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

#[test]
fn each_limit_fails_under_its_own_rule() {
    let device = Project::new(GROWTH).gate(&[]).1["checks"][0]["peak"]["device"].as_u64().unwrap();
    let cases = [
        (format!("budget: {device}"), vec![]),
        (format!("budget: {}", device - 1), vec!["budget"]),
        ("memory: 50MiB".to_owned(), vec!["oom"]),
        ("memory: 1GiB, margin: 95%".to_owned(), vec![]),
        ("memory: 1GiB, margin: 95%, fail-on-tight: true".to_owned(), vec!["tight"]),
        ("min-batch: 64".to_owned(), vec![]),
        ("min-batch: 100000".to_owned(), vec!["min-batch"]),
    ];
    for (keys, rules) in cases {
        let (code, result) =
            Project::new(&format!("models: [{{path: models/net.onnx, gpu: rtx3090, batch: 8, {keys}}}]")).gate(&[]);
        assert_eq!(
            (code, column(&result["checks"][0]["problems"], "rule")),
            (i32::from(!rules.is_empty()), rules),
            "{keys}"
        );
    }
}

#[test]
fn the_figures_are_those_of_check_and_batch() {
    let project = Project::new(GROWTH);
    let check = &project.gate(&[]).1["checks"][0];
    let flags: Vec<&str> = check["flags"].as_str().unwrap().split(' ').chain(["--format", "json"]).collect();
    let ask = |command| project.run(&[&[command, "models/net.onnx"], &flags[..]].concat()).json();
    assert_eq!((&check["peak"], &check["largest_batch"]), (&ask("check")["peak"], &ask("batch")["batch"]));
}

#[test]
fn every_model_is_reported_and_one_that_cannot_be_analysed_never_passes() {
    let project = Project::new("defaults: {budget: 20GiB}\nmodels: [models/*.onnx, gone.onnx, none/*.onnx]");
    project.write("models/broken.onnx", "version https://git-lfs.github.com/spec/v1\n");
    let mut odd = usual(32);
    let y = odd.named("odd", "acme.Magic", &["/head/Relu_output_0"], &[]);
    odd.output(&y).save(project.path("models/odd.onnx"));

    let (code, result) = project.gate(&[]);
    assert_eq!((code, column(&result["checks"], "status")), (2, vec!["error", "pass", "error", "error", "error"]));
    let text = project.run(&["gate"]).stdout;
    for words in ["git lfs pull", "acme.Magic", "no such file", "no file matches"] {
        assert!(text.contains(words), "{words}: {text}");
    }
}
