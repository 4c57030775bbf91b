//! What all the tasks of one worker share, and how they take turns with it.

use std::cell::RefCell;
use std::net::UdpSocket;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::sync::Notify;

use super::Crew;
use super::tcp::ReplySlot;
use crate::chain::{Client, Listener, Served, Traversal, Waiting};
use crate::dns::wire::{Query, Rcode, Refusal, Reply};
use crate::sys::{BATCH, Outbox, Return};
use crate::upstream::{Forwarder, Transports};

/// A smaller batch gains nothing from prefetching.
pub const WORTH_ANTICIPATING: usize = 4;

/// A query that is with the forwarder. Any worker can carry it on and send its reply.
pub struct Waiter {
    traversal: Traversal,
    way_back: WayBack,
}

pub enum WayBack {
    Datagram(Arc<UdpSocket>, Return),
    Stream(ReplySlot),
    /// A cache refresh.
    Nowhere,
}

#[derive(Clone)]
pub struct Worker {
    desk: Rc<RefCell<Desk>>,
    alarm_moved: Rc<Notify>,
    pub crew: Crew,
}

pub struct Desk {
    index: usize,
    pub forwarder: Forwarder<Waiter, Transports>,
    reply: Vec<u8>,
    refreshes: Vec<Traversal>,
    /// Replies that came late, by the socket that they leave through.
    late: Vec<(Arc<UdpSocket>, Outbox)>,
    spare_outboxes: Vec<Outbox>,
    /// When the timekeeper will next wake.
    alarm: Option<Instant>,
}

impl Worker {
    pub fn new(index: usize, crew: Crew, forwarder: Forwarder<Waiter, Transports>) -> Self {
        let (reply, refreshes, late, spare_outboxes) = Default::default();
        let desk = Desk { index, forwarder, reply, refreshes, late, spare_outboxes, alarm: None };
        Self { desk: Rc::new(desk.into()), alarm_moved: Rc::default(), crew }
    }

    /// Does some work, and then everything that follows from it. `None` if there was a panic: the
    /// node's DNS must outlive a bug.
    #[inline]
    pub fn with<T>(&self, work: impl FnOnce(&mut Desk, Instant) -> T) -> Option<T> {
        let (desk, now) = (&mut *self.desk.borrow_mut(), Instant::now());
        let outcome = shielded(|| work(desk, now));
        shielded(|| desk.settle(now, &self.crew));
        let due = desk.forwarder.next_deadline();
        if due.is_some_and(|due| desk.alarm.is_none_or(|alarm| due < alarm)) {
            desk.alarm = due;
            self.alarm_moved.notify_one();
        }
        outcome
    }

    pub async fn keep_time(self) {
        loop {
            let alarm = self.desk.borrow().alarm;
            let ringing = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now).into());
            tokio::select! {
                () = self.alarm_moved.notified() => {}
                () = ringing, if alarm.is_some() => {
                    self.with(Desk::on_alarm);
                }
            }
        }
    }
}

impl Desk {
    /// Deals with one packet from a client. Returns the reply, if there is one already; otherwise
    /// there may be one later, by the way that `way_back` gives.
    #[inline]
    pub fn answer(
        &mut self,
        listener: &Arc<Listener>,
        packet: &[u8],
        parsed: &mut Result<Query<'_>, Refusal>,
        client: &Client,
        way_back: impl FnOnce() -> WayBack,
    ) -> Option<&[u8]> {
        let query = match parsed {
            Ok(query) => query,
            Err(refusal) => {
                self.reply.clear();
                self.reply.extend(refusal.reply(packet)?);
                return Some(&self.reply);
            }
        };
        match shielded(|| listener.serve(query, client, &mut self.reply, &mut self.refreshes)) {
            Some(Served::Reply) => {}
            Some(Served::Silence) => return None,
            Some(Served::Waiting(waiting)) => {
                self.forward(client.received, waiting, way_back());
                return None;
            }
            None => _ = Reply::new(&mut self.reply, query, Rcode::SERVFAIL),
        }
        Some(&self.reply)
    }

    fn on_alarm(&mut self, now: Instant) {
        self.alarm = None;
        // After a stall, a reply that is already here must not be taken for overdue.
        self.forwarder.collect_datagrams(now);
        self.forwarder.collect_events(now);
        self.forwarder.on_time(now);
    }

    fn forward(&mut self, now: Instant, waiting: Waiting, way_back: WayBack) {
        let Waiting { question, asker, traversal } = waiting;
        self.forwarder.ask(now, question, asker, Waiter { traversal, way_back });
    }

    /// Runs whatever is ready to run, and sends whatever is ready to go.
    fn settle(&mut self, now: Instant, crew: &Crew) {
        if self.forwarder.finished().len() >= WORTH_ANTICIPATING {
            let finished = self.forwarder.finished();
            Traversal::anticipate(finished.map(|(waiter, answer)| (&waiter.traversal, answer)));
        }
        loop {
            if let Some((Waiter { traversal, way_back }, answer)) = self.forwarder.take_finished() {
                let served = shielded(|| {
                    traversal.resume(now, answer, &mut self.reply, &mut self.refreshes)
                });
                self.carry_on(now, served, way_back);
            } else if let Some(refresh) = self.refreshes.pop() {
                let served = shielded(|| refresh.start(&mut self.reply, &mut self.refreshes));
                self.carry_on(now, served, WayBack::Nowhere);
            } else if let Some((worker, mail)) = self.forwarder.take_mail() {
                if worker == self.index {
                    self.forwarder.receive(now, mail);
                } else if let Err(mail) = crew.deliver(worker, mail) {
                    self.forwarder.bounce(mail);
                }
            } else {
                break;
            }
        }
        for (socket, mut outbox) in self.late.drain(..) {
            let _ = outbox.flush(&socket);
            self.spare_outboxes.push(outbox);
        }
        self.forwarder.flush(now);
        crew.mailboxes[self.index].waiting_clients.store(self.forwarder.waiting_clients(), Relaxed);
    }

    fn carry_on(&mut self, now: Instant, served: Option<Served>, way_back: WayBack) {
        match (served, way_back) {
            (Some(Served::Waiting(waiting)), way_back) => self.forward(now, waiting, way_back),
            (Some(Served::Reply), WayBack::Stream(slot)) => slot.fill(self.reply.clone()),
            (Some(Served::Reply), WayBack::Datagram(socket, to)) => {
                let known = self.late.iter().position(|(known, _)| Arc::ptr_eq(known, &socket));
                let position = known.unwrap_or_else(|| {
                    self.late.push((socket, self.spare_outboxes.pop().unwrap_or_default()));
                    self.late.len() - 1
                });
                let (socket, outbox) = &mut self.late[position];
                outbox.push(&self.reply, Some(to));
                // One reply from upstream may be for thousands of clients.
                if outbox.len() >= BATCH {
                    let _ = outbox.flush(&*socket);
                }
            }
            (Some(Served::Reply), WayBack::Nowhere) | (Some(Served::Silence) | None, _) => {}
        }
    }
}

/// The panic hook has logged and counted it.
#[inline]
pub fn shielded<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}
