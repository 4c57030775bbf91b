//! The log: `[LEVEL] text` lines on standard output, as CoreDNS writes them, or JSON.
//!
//! Callers only append to a bounded buffer, so a slow or closed output never delays a query.

mod json;

use std::cell::Cell;
use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::text::OddCharacter;

pub use self::json::Field;

/// Lines beyond this backlog are dropped and counted.
const MAX_BACKLOG: usize = 1 << 20;
/// Extra backlog for warnings only, so that a flood of query logs cannot drop a loop warning.
const WARNING_RESERVE: usize = 1 << 16;
/// A buffer that has grown beyond this is shrunk once it is empty.
const MAX_IDLE_BUFFER: usize = 1 << 17;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Debug,
    Info,
    Warning,
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Default)]
struct Backlog {
    text: String,
    dropped: u64,
    writing: bool,
}

static BACKLOG: Mutex<Backlog> =
    Mutex::new(Backlog { text: String::new(), dropped: 0, writing: false });
static FILLED: Condvar = Condvar::new();
static DRAINED: Condvar = Condvar::new();
static DEBUG: AtomicBool = AtomicBool::new(false);
static FORMAT: OnceLock<Format> = OnceLock::new();

macro_rules! debug {
    ($($text:tt)*) => { $crate::support::log::write($crate::support::log::Level::Debug, format_args!($($text)*)) };
}
macro_rules! info {
    ($($text:tt)*) => { $crate::support::log::write($crate::support::log::Level::Info, format_args!($($text)*)) };
}
macro_rules! warning {
    ($($text:tt)*) => { $crate::support::log::write($crate::support::log::Level::Warning, format_args!($($text)*)) };
}
macro_rules! error {
    ($($text:tt)*) => { $crate::support::log::write($crate::support::log::Level::Error, format_args!($($text)*)) };
}
pub(crate) use {debug, error, info, warning};

pub fn enable_debug(on: bool) {
    DEBUG.store(on, Ordering::Relaxed);
}

/// Chooses the format for the life of the process.
pub fn set_format(format: Format) {
    let _ = FORMAT.set(format);
}

pub fn format() -> Format {
    FORMAT.get().copied().unwrap_or_default()
}

/// Logs one line. Control characters in `text` are escaped, so it cannot forge another line.
pub fn write(level: Level, text: fmt::Arguments<'_>) {
    write_with(level, text, &[]);
}

/// As [`write()`], with fields that only JSON has.
pub fn write_with(level: Level, text: fmt::Arguments<'_>, fields: &[(&str, Field<'_>)]) {
    let limit = match level {
        Level::Debug if !DEBUG.load(Ordering::Relaxed) => return,
        Level::Debug | Level::Info | Level::Error => MAX_BACKLOG,
        Level::Warning => MAX_BACKLOG + WARNING_RESERVE,
    };
    append(line(level, text, fields), limit);
}

/// Logs a line that has no level as text, such as the start-up banner.
pub fn plain(text: fmt::Arguments<'_>) {
    match format() {
        Format::Text => append(OneLine(text), MAX_BACKLOG),
        Format::Json => write(Level::Info, text),
    }
}

/// The JSON line for an error that ends the process.
pub fn fatal_json(text: fmt::Arguments<'_>) -> impl fmt::Display {
    json::Line { level: "FATAL", text, fields: &[] }
}

fn line<'a>(
    level: Level,
    text: fmt::Arguments<'a>,
    fields: &'a [(&'a str, Field<'a>)],
) -> impl fmt::Display + 'a {
    let (in_text, in_json) = match level {
        Level::Debug => ("DEBUG", "DEBUG"),
        Level::Info => ("INFO", "INFO"),
        Level::Warning => ("WARNING", "WARN"),
        Level::Error => ("ERROR", "ERROR"),
    };
    fmt::from_fn(move |f| match format() {
        Format::Text => write!(f, "[{in_text}] {}", OneLine(text)),
        Format::Json => write!(f, "{}", json::Line { level: in_json, text, fields }),
    })
}

/// Waits, briefly, until everything logged so far has been written.
pub fn flush() {
    let busy = |backlog: &mut Backlog| backlog.writing || !backlog.text.is_empty();
    DRAINED.wait_while_for(&mut BACKLOG.lock(), busy, FLUSH_TIMEOUT);
}

fn append(text: impl fmt::Display, limit: usize) {
    static WRITER: Once = Once::new();
    // The test harness cannot capture another thread's output.
    if cfg!(test) {
        return println!("{text}");
    }
    WRITER.call_once(|| drop(std::thread::Builder::new().name("log".into()).spawn(drain)));
    append_to(&BACKLOG, text, limit);
    FILLED.notify_one();
}

/// Formats before taking the lock, because a `Display` may log or panic, and the panic hook logs.
fn append_to(backlog: &Mutex<Backlog>, text: impl fmt::Display, limit: usize) {
    thread_local! {
        static SPARE_LINE: Cell<String> = const { Cell::new(String::new()) };
    }
    let mut line = SPARE_LINE.try_with(Cell::take).unwrap_or_default();
    let _ = writeln!(line, "{text}");

    let mut backlog = backlog.lock();
    if backlog.text.len() < limit {
        backlog.text.push_str(&line);
    } else {
        backlog.dropped += 1;
    }
    drop(backlog);

    line.clear();
    line.shrink_to(MAX_IDLE_BUFFER);
    let _ = SPARE_LINE.try_with(|spare| spare.set(line));
}

fn drain() {
    let mut text = String::new();
    loop {
        let mut backlog = BACKLOG.lock();
        backlog.writing = false;
        DRAINED.notify_all();
        if backlog.text.is_empty() {
            backlog.text.shrink_to(MAX_IDLE_BUFFER);
            text.shrink_to(MAX_IDLE_BUFFER);
        }
        FILLED.wait_while(&mut backlog, |backlog| backlog.text.is_empty());
        std::mem::swap(&mut text, &mut backlog.text);
        backlog.writing = true;
        let dropped = std::mem::take(&mut backlog.dropped);
        drop(backlog);
        if dropped > 0 {
            let warning = format_args!("dropped {dropped} log lines: standard output is too slow");
            let _ = writeln!(text, "{}", line(Level::Warning, warning, &[]));
        }
        let _ = std::io::stdout().write_all(text.as_bytes());
        text.clear();
    }
}

/// Displays a value with its control characters escaped.
pub struct OneLine<T>(pub T);

impl<T: fmt::Display> fmt::Display for OneLine<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(Escaping(f), "{}", self.0)
    }
}

/// Whether a character could start a line, or steer a terminal.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')
}

struct Escaping<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl fmt::Write for Escaping<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let is_hidden =
            |c| is_control(c) || OddCharacter::new(c).is_some_and(OddCharacter::is_invisible);
        if !text.contains(is_hidden) {
            return self.0.write_str(text);
        }
        text.chars().try_for_each(|c| {
            if is_hidden(c) {
                write!(self.0, "{}", c.escape_default())
            } else {
                self.0.write_char(c)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn a_display_that_panics_can_be_reported_and_leaves_no_partial_line() {
        let backlog = Mutex::default();
        let log = |text: fmt::Arguments<'_>| append_to(&backlog, text, MAX_BACKLOG);
        let faulty = fmt::from_fn(|_| {
            // Log as the panic hook does. With the lock held, that would deadlock.
            if !backlog.is_locked() {
                log(format_args!("the report"));
            }
            panic!("a bug")
        });
        catch_unwind(AssertUnwindSafe(|| log(format_args!("half of {faulty}")))).unwrap_err();
        log(format_args!("the next line"));
        assert_eq!(backlog.lock().text, "the report\nthe next line\n");
    }

    #[test]
    fn text_cannot_start_a_new_line_or_steer_a_terminal() {
        assert_eq!(OneLine("a\n[INFO] b\u{1b}[0m é").to_string(), "a\\n[INFO] b\\u{1b}[0m é");
    }
}
