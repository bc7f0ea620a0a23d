//! Why a program failed: the line that matters in what it printed, and what to do about it.

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use regex::Regex;
use serde::Deserialize;
use vramplan_core::error::Error;

use super::scratch::{files_of_kind, notes_of_kind};

const MOST_QUOTED_CHARS: usize = 400;
const RECORDER: &str = "_vramplan_recorder";
/// These only say that another process or thread has failed.
const WRAPPERS: [&str; 6] = [
    "CalledProcessError",
    "ChildFailedError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "BrokenProcessPool",
    "InstantiationException",
];
const FAULT_OF_THE_CARD: &str =
    "if it works on a real card, the pretend card is the cause, which is a fault of vramplan's";
const FEW_FILES: &str = "about ten files are enough, laid out as the program expects, if the largest is among them";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static DECORATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[A-Za-z]|(?m)^\[rank\d+\]: ?"));
static FRAME: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^[\s>|]*File "(.+)", line (\d+)"#));
static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[\w<>]+\.)*([A-Z]\w*)(:.*|\(.*)?$"));
static NO_DATA: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)FileNotFoundError|NotADirectoryError|no such file|not a valid directory|(does not|doesn't) exist|not found|num_samples=0|found (0|no) |no (input |image )?(files?|images?|data|labels) ",
    )
});
static CARDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)gpu|device|cuda|world_size"));
static PRETENCE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\bmeta\b|nvidia driver|not compiled with CUDA|libcuda"));

#[derive(Clone, Debug, Default, PartialEq)]
struct Traceback {
    /// As in `ValueError: too large`.
    error: String,
    /// The innermost line of the program's own, or else of a library.
    line: Option<String>,
    is_own_line: bool,
    ends_in_recorder: bool,
}

#[derive(Deserialize, PartialEq)]
struct Missing {
    path: String,
}

/// What a run left that may explain a failure.
#[derive(Default)]
pub(super) struct Evidence {
    output: String,
    /// Folders that the program searched, or that its command names, and that are not there.
    missing: Vec<String>,
    python: Option<String>,
    has_counted_cards: bool,
}

impl Evidence {
    pub fn collect(folder: &Path, output: &str, command: &[OsString]) -> Self {
        let searched = notes_of_kind(folder, "missing").into_iter().map(|Missing { path }| path);
        let values = command.iter().skip(1).filter_map(|word| word.to_str()?.rsplit('=').next());
        let named = values.filter(|word| word.contains('/') && !word.contains([':', ' ']) && !Path::new(word).exists());
        let newest = files_of_kind(folder, "python")
            .into_iter()
            .max_by_key(|file| file.metadata().and_then(|it| it.modified()).ok());
        Self {
            output: DECORATION.replace_all(output, "").replace('\r', "\n"),
            missing: searched.chain(named.map(str::to_owned)).collect(),
            python: newest.and_then(|file| fs::read_to_string(file).ok()),
            has_counted_cards: !files_of_kind(folder, "counted").is_empty(),
        }
    }

    /// `crash` is the first error that ended a Python which had the pretend card.
    pub fn failure(&self, crash: Option<&str>, how_it_ended: &str) -> Error {
        let tracebacks = tracebacks(&self.output);
        let first_line =
            crash.and_then(|crash| crash.lines().next()).map(str::trim_end).filter(|line| !is_wrapper(line));
        let found = match first_line {
            Some(line) => {
                let printed = tracebacks
                    .into_iter()
                    .rfind(|each| line.starts_with(each.error.trim_end_matches(':')) || each.error.starts_with(line));
                Some(printed.unwrap_or_else(|| Traceback { error: line.to_owned(), ..Traceback::default() }))
            }
            None => tracebacks.into_iter().rfind(|each| !is_wrapper(&each.error)),
        };
        match found {
            Some(traceback) => Error::model(format!("the program failed with {}", traceback.quoted())).with_hint(
                self.advice(&traceback).unwrap_or_else(|| "its traceback is in its output, on standard error".into()),
            ),
            None => {
                let said = self.last_words().map(|line| Traceback { error: line.to_owned(), ..Traceback::default() });
                let quoted =
                    said.as_ref().map_or_else(String::new, |said| format!(", after it said: {}", said.quoted()));
                let advice = said.and_then(|said| self.advice(&said));
                Error::model(format!("the program failed{how_it_ended}{quoted}"))
                    .with_hint(advice.unwrap_or_else(|| "see its output, on standard error".into()))
            }
        }
    }

    /// For a program that ended with success and showed too little: it may have caught its own error, or found no data.
    pub fn cause_of_too_little(&self, error: Error) -> Error {
        if let Some(caught) = tracebacks(&self.output).into_iter().rfind(|each| !is_wrapper(&each.error)) {
            let advice = self.advice(&caught).map_or_else(String::new, |advice| format!("; {advice}"));
            return error.with_hint(format!("it went on after {}{advice}", caught.quoted()));
        }
        match self.missing.first() {
            Some(path) => error.with_hint(format!("{path} is not there, and may be its data; {FEW_FILES}")),
            None => error,
        }
    }

    /// Those of the last process that is no launcher.
    fn last_words(&self) -> Option<&str> {
        let before_wrapper = self.output.split("Traceback (most recent call last)").next()?;
        before_wrapper.lines().map(str::trim).rfind(|line| !line.is_empty() && !line.starts_with("vramplan: "))
    }

    fn advice(&self, Traceback { error, ends_in_recorder, .. }: &Traceback) -> Option<String> {
        if error.starts_with("ModuleNotFoundError") || error.starts_with("ImportError") {
            return self
                .python
                .as_ref()
                .map(|python| format!("it ran with {python}; install what it needs there, or use another Python"));
        }
        if PRETENCE.is_match(error) && !error.contains("meta") {
            return Some(FAULT_OF_THE_CARD.to_owned());
        }
        if error.contains("invalid device ordinal")
            || (self.has_counted_cards && CARDS.is_match(error) && !PRETENCE.is_match(error))
        {
            return Some("--gpus says how many cards the machine has".to_owned());
        }
        if NO_DATA.is_match(error) && !error.contains("command not found") && !error.contains("can't open file") {
            let path = self
                .missing
                .iter()
                .find(|path| error.contains(*path))
                .or(self.missing.first().filter(|_| !error.contains('/')));
            let what = path
                .map_or_else(|| "if that is its data,".to_owned(), |path| format!("{path} is not there; of its data,"));
            return Some(format!("{what} {FEW_FILES}"));
        }
        let is_the_cards = PRETENCE.is_match(error) || (*ends_in_recorder && !error.starts_with("RuntimeError"));
        is_the_cards.then(|| FAULT_OF_THE_CARD.to_owned())
    }
}

impl Traceback {
    fn quoted(&self) -> String {
        let at = self.line.as_ref().map_or_else(String::new, |line| format!(", at {line}"));
        format!("{:.MOST_QUOTED_CHARS$}{at}", self.error.trim_end_matches([':', '.', ' ']))
    }

    fn add_frame(&mut self, path: &str, number: &str) {
        self.ends_in_recorder = path.contains(RECORDER);
        let installed = path.rsplit_once("-packages").map(|(_, inside)| inside.trim_start_matches(['/', '\\']));
        let is_standard = path.starts_with('<') || path.to_lowercase().replace('\\', "/").contains("/lib/python");
        let is_own = installed.is_none() && !is_standard;
        if !self.ends_in_recorder
            && (is_own || (!self.is_own_line && installed.is_some_and(|name| !name.starts_with("torch/"))))
        {
            let (path, here) = (Path::new(path), env::current_dir().unwrap_or_default());
            let own = path.strip_prefix(here).ok().or(path.file_name().filter(|_| path.is_absolute()).map(Path::new));
            let name = installed.map_or(own.unwrap_or(path), Path::new);
            (self.line, self.is_own_line) = (Some(format!("{}:{number}", name.display())), is_own);
        }
    }
}

fn is_wrapper(error: &str) -> bool {
    WRAPPERS.iter().any(|wrapper| error.starts_with(wrapper))
}

/// Each run of frames that ends in an exception, with the first line of the exception's message.
fn tracebacks(output: &str) -> Vec<Traceback> {
    let (mut found, mut open) = (Vec::new(), None::<Traceback>);
    let mut lines = output.lines().peekable();
    while let Some(line) = lines.next() {
        if let Some(frame) = FRAME.captures(line) {
            open.get_or_insert_default().add_frame(&frame[1], &frame[2]);
        } else if let Some((exception, traceback)) =
            EXCEPTION.captures(line.trim_end()).and_then(|found| Some((found, open.take()?)))
        {
            let mut error = format!("{}{}", &exception[1], exception.get(2).map_or("", |rest| rest.as_str()));
            if error.ends_with(':') {
                error.extend(lines.peek().filter(|next| !next.is_empty()).map(|next| format!(" {}", next.trim())));
            }
            found.push(Traceback { error, ..traceback });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(output: &str, crash: Option<&str>, missing: &[&str]) -> String {
        let missing = missing.iter().map(ToString::to_string).collect();
        let evidence = Evidence { output: DECORATION.replace_all(output, "").into(), missing, ..Evidence::default() };
        evidence.failure(crash, " (exit status: 1)").to_string()
    }

    const WORKER: &str = r#"[rank0]: Traceback (most recent call last):
[rank0]:   File "train.py", line 9, in worker
[rank0]:     net(x)
[rank0]:   File "/env/lib/python3.11/site-packages/torch/nn/modules/module.py", line 1, in _call_impl
[rank0]: RuntimeError: mat1 and mat2 shapes cannot be multiplied
Traceback (most recent call last):
  File "launch.py", line 3, in <module>
subprocess.CalledProcessError: Command 'x' returned non-zero exit status 1.
"#;

    #[test]
    fn the_workers_error_is_quoted_and_not_its_launchers() {
        for crash in [
            None,
            Some("CalledProcessError: Command 'x'"),
            Some("RuntimeError: mat1 and mat2 shapes cannot be multiplied"),
        ] {
            assert_eq!(
                said(WORKER, crash, &[]),
                "the program failed with RuntimeError: mat1 and mat2 shapes cannot be multiplied, at train.py:9 \
                 (its traceback is in its output, on standard error)"
            );
        }
    }

    #[test]
    fn with_no_traceback_the_last_line_is_quoted() {
        let said = said("usage: train.py\ntrain.py: error: unrecognized arguments: -x\n\n", None, &[]);
        assert!(
            said.contains("(exit status: 1), after it said: train.py: error: unrecognized arguments: -x"),
            "{said}"
        );
    }

    #[test]
    fn a_missing_script_or_driver_is_not_taken_for_missing_data() {
        for line in ["python: can't open file 'a.py': [Errno 2] No such file or directory", "Found no NVIDIA driver "] {
            assert!(!said(line, None, &["data"]).contains("its data"), "{line}");
        }
    }

    #[test]
    fn an_empty_data_set_is_traced_to_its_folder() {
        let said = said(
            "",
            Some("ValueError: num_samples should be a positive integer value, but got num_samples=0"),
            &["data/train"],
        );
        assert!(said.contains("data/train is not there; of its data, about ten files are enough"), "{said}");
    }
}
