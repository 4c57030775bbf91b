//! Replies per second as an SVG: a panel of bars for each workload, each on a scale of its own.

use crate::common::table::grouped;
use crate::comparison::Comparison;
use crate::servers::Program;

const COLUMNS: usize = 2;
const MARGIN: usize = 24;
const HEADER: usize = 72;
const PANEL_WIDTH: usize = 440;
const PANEL_TITLE: usize = 14;
const PANEL_GAP: usize = 40;
const ROW: usize = 24;
const LABEL_WIDTH: usize = 112;
const LONGEST_BAR: f64 = 228.0;

const STYLE: &str = "\
text { font: 13px system-ui, 'Segoe UI', 'DejaVu Sans', sans-serif; fill: #1f2328 }
.title { font-size: 17px; font-weight: 600 } .note { font-size: 11px; fill: #59636e }
.heading, text.ours { font-weight: 600 }
rect.page { fill: #fff } rect.ours { fill: #0b6bcb } rect.peer { fill: #9aa4af }
rect.ceiling { fill: none; stroke: #9aa4af; stroke-dasharray: 3 2 }";

#[derive(Default)]
pub struct Chart(Vec<Panel>);

struct Panel {
    title: &'static str,
    bars: Vec<(Program, f64)>,
}

impl Chart {
    pub fn add(&mut self, title: &'static str, results: &Comparison) {
        let bar = |program| Some((program, results.of(program)?.medians().per_second));
        let mut bars: Vec<_> = Program::ALL.into_iter().filter_map(bar).collect();
        bars.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.0.push(Panel { title, bars });
    }

    pub fn svg(&self, note: &str) -> String {
        let mut body = String::new();
        let mut top = HEADER + PANEL_TITLE;
        for panels in self.0.chunks(COLUMNS) {
            for (column, panel) in panels.iter().enumerate() {
                let (left, bars) = (MARGIN + column * PANEL_WIDTH, panel.svg());
                body += &format!("<g transform=\"translate({left} {top})\">\n{bars}</g>\n");
            }
            top += panels.iter().map(|it| it.bars.len()).max().unwrap_or(0) * ROW + PANEL_GAP;
        }
        let (width, height) = (2 * MARGIN + COLUMNS * PANEL_WIDTH, top - PANEL_TITLE);
        let note = note.replace('&', "&amp;").replace('<', "&lt;");
        let title = "Replies per second on one core";
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<title>{title}</title>
<style>
{STYLE}
</style>
<rect class="page" width="{width}" height="{height}" rx="8"/>
<text class="title" x="{MARGIN}" y="34">{title}</text>
<text class="note" x="{MARGIN}" y="52">{note}</text>
{body}</svg>
"#
        )
    }
}

impl Panel {
    fn svg(&self) -> String {
        let most = self.bars.first().map_or(1.0, |&(_, rate)| rate);
        let mut svg = format!("<text class=\"heading\">{}</text>\n", self.title);
        for (row, &(program, rate)) in self.bars.iter().enumerate() {
            let class = match program {
                Program::Unloop => "ours",
                Program::Bare => "ceiling",
                Program::Dnsdist | Program::Unbound | Program::Coredns => "peer",
            };
            let (top, length) = (10 + row * ROW, rate / most * LONGEST_BAR);
            let (baseline, end) = (top + 13, (LABEL_WIDTH + 6) as f64 + length);
            let (name, figure) = (program.name(), grouped(rate));
            svg += &format!(
                r#"<text class="{class}" y="{baseline}">{name}</text>
<rect class="{class}" x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="17" rx="2"/>
<text class="{class}" x="{end:.1}" y="{baseline}">{figure}</text>
"#
            );
        }
        svg
    }
}
