//! Markdown on standard output.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;

/// Prints a paragraph, without the panic of `println!` on a closed pipe.
pub fn paragraph(text: impl Display) {
    line(format_args!("{text}\n"));
}

fn line(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// Says on standard error what is going on.
pub fn progress(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// A table that lines up as plain text too. The first column is text, and the rest are figures.
pub struct Table<const COLUMNS: usize>(Vec<[String; COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(headings: [&str; COLUMNS]) -> Self {
        Self(vec![headings.map(str::to_owned)])
    }

    pub fn row(&mut self, cells: [String; COLUMNS]) {
        self.0.push(cells);
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 1
    }

    pub fn print(&self) {
        if !self.is_empty() {
            line(self);
        }
    }
}

impl<const COLUMNS: usize> Display for Table<COLUMNS> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            self.0.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for (index, row) in self.0.iter().enumerate() {
            write!(out, "| {:<1$} |", row[0], widths[0])?;
            for (cell, width) in row.iter().zip(widths).skip(1) {
                write!(out, " {cell:>width$} |")?;
            }
            if index == 0 {
                write!(out, "\n|{:-<1$}|", "", widths[0] + 2)?;
                for width in &widths[1..] {
                    write!(out, "{:-<1$}:|", "", width + 1)?;
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

/// A whole number with its thousands separated.
pub fn grouped(number: f64) -> String {
    let mut text = format!("{number:.0}");
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    let len = text.len();
    for from_end in (3..digits).step_by(3) {
        text.insert(len - from_end, ',');
    }
    text
}

pub fn mebibytes(bytes: f64) -> String {
    format!("{:.1}", bytes / super::MIB)
}

pub fn milliseconds(duration: Duration) -> String {
    format!("{:.2}", duration.as_secs_f64() * 1e3)
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}
