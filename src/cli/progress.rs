//! Shows on a terminal that long work is going on. Work that ends within a second shows nothing.

use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

static IS_TERMINAL_SHARED: AtomicBool = AtomicBool::new(false);

/// A recorded program writes to the terminal itself, and each recording announces itself there.
pub(super) fn leave_the_terminal_alone() {
    IS_TERMINAL_SHARED.store(true, Ordering::Relaxed);
}

/// For work of unknown length.
pub(super) fn spinning<T>(label: &'static str, work: impl FnOnce() -> T) -> T {
    counting(label, None, |_| work())
}

/// `work` gets a function to call as each of `total` parts is done.
pub(super) fn counting<T>(label: &'static str, total: Option<usize>, work: impl FnOnce(&(dyn Fn() + Sync)) -> T) -> T {
    if !stderr().is_terminal() || IS_TERMINAL_SHARED.load(Ordering::Relaxed) {
        return work(&|| {});
    }
    let template = if total.is_some() { "{msg} {bar:40} {pos}/{len}" } else { "{msg} {spinner} {elapsed}" };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::with_draw_target(total.map(|total| total as u64), ProgressDrawTarget::hidden());
    let bar = &bar.with_style(style).with_message(label);
    let (working, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let goes_on = |wait| finished.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if goes_on(PATIENCE) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    bar.tick();
                }
                bar.finish_and_clear();
            }
        });
        // Dropped when the work ends, however it ends, which releases the watcher.
        let _working = working;
        work(&|| bar.inc(1))
    })
}
