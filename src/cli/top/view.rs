//! A report as lines of a given width, for the screen and for print alike.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use super::report::{Report, Row};
use crate::support::log::OneLine;

const PRINTED_WIDTH: usize = 80;
const PRINTED_ROWS: usize = 10;
const BAR_WIDTH: usize = 10;
/// A narrower screen has no bars.
const WIDTH_FOR_BARS: usize = 70;
const UPSTREAM_WIDTH: usize = 28;

struct Table {
    /// The title, and the headings of the figures.
    heading: (&'static str, String),
    colour: Color,
    rows: Vec<TableRow>,
}

struct TableRow {
    label: String,
    figures: String,
    /// The length of its bar, from 0 to 1.
    share: f64,
}

pub fn as_text(report: &Report) -> String {
    let mut lines = summary(report, PRINTED_WIDTH);
    for table in tables(report) {
        lines.push(Line::default());
        lines.extend(table.lines(PRINTED_WIDTH, PRINTED_ROWS));
    }
    lines.iter().map(|line| line.to_string().trim_end().to_owned() + "\n").collect()
}

/// Tables with few rows leave their room to the others.
pub fn as_screen(report: &Report, width: usize, height: usize) -> Vec<Line<'static>> {
    let (mut lines, tables) = (summary(report, width), tables(report));
    let mut room = height.saturating_sub(lines.len() + 2 * tables.len());
    let mut heights = vec![1; tables.len()];
    while let Some(shortest) = (0..tables.len())
        .filter(|&index| room > 0 && heights[index] < tables[index].rows.len())
        .min_by_key(|&index| heights[index])
    {
        (heights[shortest], room) = (heights[shortest] + 1, room - 1);
    }
    for (table, height) in tables.iter().zip(heights) {
        lines.extend(table.lines(width, height));
    }
    lines
}

fn summary(report: &Report, width: usize) -> Vec<Line<'static>> {
    let failures = if report.failure_share > 0.0 { Color::Red } else { Color::Reset };
    let mut lines = vec![Line::from(vec![
        rate(report.per_second).bold(),
        " queries/s   ".into(),
        report.hit_ratio.map_or("-".into(), percent).bold(),
        " cache hits   ".into(),
        percent(report.search_miss_share).bold(),
        " search-path misses   ".into(),
        percent(report.failure_share).bold().fg(failures),
        " failed".into(),
    ])];
    let mut note = |text: &str, colour| lines.push(Line::from(cut(text, width)).fg(colour));
    if let Some(Row { key, per_second, .. }) = report.forwarded_domains.first() {
        let (rate, domain) = (rate(*per_second), key.name.trim_start_matches('.'));
        note(&format!("Most forwarded: {rate}/s for *.{domain}"), Color::Reset);
    }
    if report.all_clients_are_coredns {
        note("All clients are CoreDNS. Its `log` shows which pods ask it.", Color::Yellow);
    }
    if let Some(error) = &report.pods_error {
        note(&format!("Pods are not named: {error}"), Color::Yellow);
    }
    lines
}

fn tables(report: &Report) -> [Table; 4] {
    fn counted<T>(
        title: &'static str,
        colour: Color,
        rows: &[Row<T>],
        label: impl Fn(&T) -> String,
    ) -> Table {
        let row = |row: &Row<T>| TableRow {
            label: label(&row.key),
            figures: format!("{:>8} {:>6}", rate(row.per_second), percent(row.share)),
            share: row.share,
        };
        let heading = (title, format!("{:>8} {:>6}", "PER SEC", "SHARE"));
        Table { heading, colour, rows: rows.iter().map(row).collect() }
    }
    let longest = report.slow.first().map_or(0.0, |reply| reply.waited_ms);
    let upstreams = report.slow.iter().map(|it| it.upstream.as_deref().unwrap_or("no reply"));
    let upstream_width = upstreams.clone().map(str::len).fold(8, usize::max).min(UPSTREAM_WIDTH);
    let slow = report.slow.iter().zip(upstreams).map(|(reply, upstream)| TableRow {
        label: reply.name.clone(),
        figures: format!(
            "{:upstream_width$} {:>8.1} ms",
            cut(upstream, upstream_width),
            reply.waited_ms
        ),
        share: reply.waited_ms / longest.max(0.001),
    });
    let addresses = report.clients.iter().map(|row| row.key.address.to_string().len());
    let address_width = addresses.max().unwrap_or_default();
    [
        counted("CLIENTS", Color::Cyan, &report.clients, |client| match &client.pod {
            Some(pod) => format!("{:address_width$}  {pod}", client.address),
            None => client.address.to_string(),
        }),
        counted("NAMES", Color::Green, &report.names, |named| named.name.clone()),
        counted("FAILURES", Color::Red, &report.failures, |it| {
            format!("{:8}  {}", it.rcode, it.name)
        }),
        Table {
            heading: (
                "SLOWEST REPLIES",
                format!("{:upstream_width$} {:>11}", "UPSTREAM", "WAITED"),
            ),
            colour: Color::Yellow,
            rows: slow.collect(),
        },
    ]
}

impl Table {
    fn lines(&self, width: usize, most_rows: usize) -> Vec<Line<'static>> {
        let (title, headings) = &self.heading;
        let bar_width = if width >= WIDTH_FOR_BARS { BAR_WIDTH } else { 0 };
        let room = width.saturating_sub(headings.len() + bar_width + 2);
        let text = |label: &str, figures: &str| format!("{:room$} {figures} ", cut(label, room));
        let heading = format!("{:width$}", text(title, headings));
        let mut lines = vec![Line::styled(heading, Style::new().fg(self.colour).bold().reversed())];
        for TableRow { label, figures, share } in self.rows.iter().take(most_rows) {
            let bar = "■".repeat((share * bar_width as f64).round() as usize);
            lines.push(Line::from(vec![Span::from(text(label, figures)), bar.fg(self.colour)]));
        }
        if self.rows.is_empty() {
            lines.push(Line::from("none").dim());
        }
        lines
    }
}

/// Text that is safe for a terminal, and fits. It loses its middle, as a name's ends say the most.
fn cut(text: &str, width: usize) -> String {
    let text: Vec<_> = OneLine(text).to_string().chars().collect();
    if text.len() <= width {
        return text.into_iter().collect();
    }
    let (head, tail) = (width / 2, width.saturating_sub(1) / 2);
    text[..head].iter().chain(&['…']).chain(&text[text.len() - tail..]).take(width).collect()
}

fn rate(per_second: f64) -> String {
    format!("{per_second:.*}", usize::from(per_second < 100.0))
}

fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share > 0.0 && share < 0.1), share * 100.0)
}
