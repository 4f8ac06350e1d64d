//! A line on the terminal that says what long work is going on. Anywhere else, nothing is written.

use std::io::IsTerminal;
use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::show::printable;

/// Work that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

static LINE: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
    ProgressBar::hidden().with_style(style.expect("the template is valid"))
});

/// Shows the line while `work` lasts.
pub fn during<T>(work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    let (working, ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let goes_on = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if goes_on(DELAY) {
                LINE.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    LINE.tick();
                }
                LINE.finish_and_clear();
            }
        });
        let _working = working;
        work()
    })
}

/// Names what is being done from now on.
pub fn begin(activity: impl AsRef<str>) {
    if std::io::stderr().is_terminal() {
        LINE.set_message(printable(activity.as_ref()).replace('\n', " "));
    }
}

/// Writes to standard error, above the line.
pub fn remark(text: &str) {
    LINE.suspend(|| eprintln!("{}", printable(text)));
}
