//! Each output format, with names that try to break out of it.

use quick_xml::events::Event;

use super::{GROWTH, Project, chain, usual};
use crate::common::*;

const HOSTILE: &str = "<b>|\"&%0A\n::stop-commands::x\u{1b}[2J@all";

/// A project in which the layer [`HOSTILE`] has grown.
fn grown() -> Project {
    let project = Project::new(GROWTH);
    let save = |width| chain(&[("stem", 16), (HOSTILE, width), ("head", 2)]).save(project.path("models/a,b.onnx"));
    save(8);
    project.gate(&["--update-baseline"]);
    save(64);
    project
}

#[test]
fn every_format_gives_the_same_bytes_again_in_a_file_and_from_another_folder() {
    let project = grown();
    for format in ["text", "json", "markdown", "github", "junit"] {
        let first = project.run(&["gate", "--format", format]);
        assert!(
            first.code == 1 && first.stdout.contains("max-growth") && !first.stdout.contains('\u{1b}'),
            "{first:#?}"
        );
        project.run(&["gate", "--report", &format!("{format}=report")]);
        assert_eq!(project.read("report"), first.stdout);
        // Annotations name files from the working folder.
        let elsewhere = vramplan_in(&project.path("models"), &["gate", "..", "--format", format]).stdout;
        assert_eq!(elsewhere.replace("file=../", "file="), first.stdout);
    }
}

#[test]
fn an_annotation_stays_on_one_line() {
    let text = grown().run(&["gate", "--format", "github"]).stdout;
    let lines: Vec<&str> = text.lines().collect();
    assert!(lines[0].starts_with("::error file=models/a%2Cb.onnx,title=vramplan%3A "), "{text}");
    assert!(
        lines[0].contains("&%250A")
            && lines[1..] == ["vramplan: 1 failed, 1 passed; compared with vramplan.baseline.json."]
    );
}

#[test]
fn markdown_tables_keep_their_columns() {
    let text = grown().run(&["gate", "--format", "markdown"]).stdout;
    let row = text.lines().find(|line| line.starts_with('|') && line.contains("stop-commands")).unwrap();
    assert!(
        row.replace("\\|", "").matches('|').count() == 4 && !text.contains("<b>") && !text.contains("@all"),
        "{text}"
    );
}

#[test]
fn junit_is_well_formed_with_a_case_for_each_check() {
    let text = grown().run(&["gate", "--format", "junit"]).stdout;
    let mut reader = quick_xml::Reader::from_str(&text);
    let mut tags = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) => tags.push(String::from_utf8_lossy(tag.name().as_ref().as_ref()).into_owned()),
            Event::Eof => break,
            _ => {}
        }
    }
    assert_eq!(tags, ["testsuites", "testsuite", "testcase", "failure", "testcase", "system-out"]);
    assert!(text.contains(r#"tests="2" failures="1" errors="0""#));
}

#[test]
fn markdown_stays_below_githubs_limit_and_keeps_the_failure() {
    let project = Project::new("defaults: {budget: 1GiB}\nmodels: [models/**/*.onnx, {path: last.onnx, budget: 1MiB}]");
    for index in 0..200 {
        chain(&[("only", 2)]).save(project.path(&format!("models/{0}/{0}{index}.onnx", "long_".repeat(40))));
    }
    usual(32).save(project.path("last.onnx"));
    let text = project.run(&["gate", "--format", "markdown"]).stdout;
    assert!(text.len() < 65_536 && text.contains("cut to fit") && text.contains("1 failed, 201 passed"), "{text}");
    let first_row = text.lines().filter(|line| line.starts_with('|')).nth(2).unwrap();
    assert!(first_row.starts_with("| FAIL | last.onnx") && text.contains("over its budget"), "{text}");
}
