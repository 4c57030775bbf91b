//! The view that fills the terminal, and shows the last few seconds.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::{DefaultTerminal, Frame};
use tokio::signal::unix::{SignalKind, signal};

use super::pods::Pods;
use super::report::Report;
use super::{INTERVAL, WINDOW, Watch, view};
use crate::server::top::Sample;
use crate::support::state_dir::StateDir;

pub fn run(state: &StateDir, watch: Watch, pods: Pods) -> Result<()> {
    let stop = on_stop_signal()?;
    let outcome = ratatui::try_init()
        .context("cannot take over the terminal: use --for")
        .and_then(|mut terminal| show(&mut terminal, state, watch, pods, &stop));
    let _ = ratatui::try_restore();
    outcome
}

fn show(
    terminal: &mut DefaultTerminal,
    state: &StateDir,
    mut watch: Watch,
    mut pods: Pods,
    stop: &Receiver<()>,
) -> Result<()> {
    let (mut samples, mut due) = (VecDeque::new(), Instant::now() + INTERVAL);
    let (mut report, mut is_paused) = (Report::new(Sample::default(), None), false);
    while stop.try_recv().is_err() {
        terminal.draw(|frame| draw(frame, &report, is_paused))?;
        if event::poll(due.saturating_duration_since(Instant::now()))?
            && let Event::Key(key) = event::read()?
        {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
                KeyCode::Char(' ') => is_paused = !is_paused,
                _ => {}
            }
        }
        if Instant::now() < due {
            continue;
        }
        due = Instant::now() + INTERVAL;
        samples.push_front(watch.sample(state)?);
        samples.truncate(WINDOW as usize);
        if !is_paused {
            let mut sum = Sample::default();
            samples.iter().for_each(|sample| sum.add(sample.clone()));
            report = Report::new(sum, pods.latest(Duration::ZERO));
        }
    }
    Ok(())
}

fn draw(frame: &mut Frame<'_>, report: &Report, is_paused: bool) {
    let area = frame.area();
    let lines = view::as_screen(report, area.width.into(), area.height.saturating_sub(1).into());
    let mut rows = area.rows();
    if let Some(last) = rows.next_back() {
        let (title, action) =
            if is_paused { ("paused", "resume") } else { ("unloop top", "pause") };
        let help = format!("   the last {:.0} s   space: {action}   q: quit", report.seconds);
        frame.render_widget(Line::from(vec![title.bold(), help.dim()]), last);
    }
    lines.into_iter().zip(rows).for_each(|(line, row)| frame.render_widget(line, row));
}

/// Dying of a signal would leave the terminal in raw mode.
fn on_stop_signal() -> io::Result<Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut terminate, mut interrupt) = {
        let _context = runtime.enter();
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    let (send, stop) = mpsc::channel();
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        });
        send.send(())
    });
    Ok(stop)
}
