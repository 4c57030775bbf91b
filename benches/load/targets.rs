//! The closing table: what unloop aims for, and whether this run got there.

use crate::common::table::{Table, paragraph};
use crate::comparison::ServerResult;

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Targets(Table<5>);

impl Targets {
    pub fn new() -> Self {
        Self(Table::new(["Target", "Goal", "Measured", "Per CPU-second", "Met"]))
    }

    pub fn figure(&mut self, what: &str, measured: f64, goal: Goal) {
        self.add(what, measured, None, goal);
    }

    /// The ratio of two servers' replies per second, if both took part.
    pub fn speed(
        &mut self,
        what: &str,
        ours: Option<&ServerResult>,
        theirs: Option<&ServerResult>,
        goal: f64,
    ) {
        if let Some((ours, theirs)) = ours.zip(theirs) {
            let per_second = ours.ratio_to(theirs, |turn| turn.per_second);
            let per_cpu_second = ours.ratio_to(theirs, |turn| turn.per_cpu_second);
            self.add(what, per_second, Some(per_cpu_second), Goal::AtLeast(goal));
        }
    }

    fn add(&mut self, what: &str, measured: f64, per_cpu_second: Option<f64>, goal: Goal) {
        let (goal, is_met) = match goal {
            Goal::AtLeast(least) => (format!("≥ {least}"), measured >= least),
            Goal::AtMost(most) => (format!("≤ {most}"), measured <= most),
        };
        self.0.row([
            what.to_owned(),
            goal,
            format!("{measured:.2}"),
            per_cpu_second.map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
            if is_met { "yes" } else { "**no**" }.to_owned(),
        ]);
    }

    pub fn print(&self) {
        if !self.0.is_empty() {
            paragraph("### Targets");
            self.0.print();
        }
    }
}
