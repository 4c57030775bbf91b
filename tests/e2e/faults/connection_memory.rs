//! TCP clients that make the daemon hold many bytes. Timeouts are long, so none closes anything.

use std::io::Write;

use super::*;

const LONG_TIMEOUTS: &str = "timeouts {\nread 5m\nwrite 5m\nidle 5m\n}";
const LARGE: usize = 65_000;
/// How many buffers of that size are certainly more than all connections may hold.
const TOO_MANY: usize = (24 << 20) / LARGE;
const WARNING: &str = "client connections hold over";

/// Names under `held.test` get a large reply once the gate opens, and no two get the same.
fn start_gated() -> (Daemon, Upstream, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::new(move |request| {
        if !request.is_query() || !request.is_under("held.test") {
            return request.answer(ANSWER, 300);
        }
        held.wait();
        let data = request.name().bytes().cycle().take(LARGE).collect();
        let data = RData::NULL(hickory_proto::rr::rdata::NULL::with(data));
        request.reply_with([record(&request.name(), 300, data)])
    });
    let forward = format!("forward . {upstream} {{\nforce_tcp\nread_timeout 1m\n}}");
    (Daemon::block(&format!("cache\n{LONG_TIMEOUTS}\n{forward}")).start(), upstream, gate)
}

/// Returns once the daemon has taken all the questions.
fn send_all(client: Client, questions: &[Message]) -> Connection {
    let connection = client.connect();
    questions.iter().for_each(|question| connection.send(question));
    connection.ask(&query("quick.test", A));
    connection
}

fn distinct_questions(count: usize) -> Vec<Message> {
    (0..count).map(|_| query(&fresh_name("held.test"), RecordType::NULL)).collect()
}

#[track_caller]
fn assert_all_answered(connection: &Connection, questions: &[Message]) {
    let spelling = |message: &Message| (message.id, message.queries[0].name.to_ascii());
    let mut expected: Vec<_> =
        questions.iter().map(|it| (spelling(it), it.edns.is_some())).collect();
    let mut received = Vec::new();
    for _ in questions {
        let reply = connection.receive();
        let RData::NULL(data) = &reply.answers[0].data else { panic!("{reply}") };
        let name = reply.queries[0].name.to_ascii().to_lowercase();
        let whole = name.trim_end_matches('.').repeat(LARGE / 10);
        assert!(data.anything == whole.as_bytes()[..LARGE], "the data of {name} has changed");
        received.push((spelling(&reply), reply.edns.is_some()));
    }
    expected.sort();
    received.sort();
    assert_eq!(received, expected);
}

fn send_unfinished_query(client: Client) -> Connection {
    let connection = client.connect();
    // The daemon may already have closed it.
    let _ = connection.stream().write_all(&[0xff; LARGE]);
    connection
}

#[test]
fn unfinished_queries_cost_only_their_own_client_its_connections() {
    let (daemon, _upstream, _gate) = start_gated();
    let other_client = daemon.tcp().connect();
    let large_query = framed(&query("a.test", A).with_option(65_001, &[0; 60_000]).bytes());
    other_client.stream().write_all(&large_query[..50_000]).unwrap();

    let noisy = daemon.tcp().source(NOISY);
    let connections: Vec<_> = (0..TOO_MANY + 100).map(|_| send_unfinished_query(noisy)).collect();
    assert!(daemon.wait_for_log(WARNING).contains(NOISY));
    eventually("some to be closed", || {
        connections.iter().filter(|one| one.is_open()).count() < TOO_MANY
    });
    assert_serves(&daemon);
    other_client.stream().write_all(&large_query[50_000..]).unwrap();
    assert_eq!(other_client.receive().ips(), [ANSWER]);
    assert_idle(&daemon);
}

#[test]
fn unfinished_queries_from_many_addresses_are_bounded_too() {
    let (daemon, _upstream, _gate) = start_gated();
    let other_client = send_all(daemon.tcp(), &[]);
    let source = |n| daemon.tcp().source(&format!("127.1.{}.{}", n / 200, 1 + n % 200));
    let connections: Vec<_> =
        (0..TOO_MANY + 100).map(|n| send_unfinished_query(source(n))).collect();
    eventually("some to be closed", || {
        connections.iter().filter(|one| one.is_open()).count() < TOO_MANY
    });
    assert_eq!(other_client.ask(&query(CACHED, A)).ips(), [ANSWER]);
}

#[test]
fn unread_replies_close_their_connections_while_a_reader_gets_all() {
    let (daemon, _upstream, gate) = start_gated();
    let never_reading =
        [(); 4].map(|()| send_all(daemon.tcp().source(NOISY), &distinct_questions(150)));
    let wanted = distinct_questions(50);
    let reader = send_all(daemon.tcp(), &wanted);
    gate.open();

    assert!(daemon.wait_for_log(WARNING).contains(NOISY));
    assert_all_answered(&reader, &wanted);
    let packet = query(CACHED, A).bytes();
    eventually("one to be closed", || {
        never_reading.iter().any(|one| one.send_bytes(&packet).is_err())
    });
    assert_serves(&daemon);
}

#[test]
fn copies_of_one_large_reply_all_arrive() {
    let (daemon, _upstream, gate) = start_gated();
    let question = |n: usize| {
        let question = query(["large.held.test", "LARGE.held.test"][n % 2], RecordType::NULL);
        if n.is_multiple_of(3) { question.with_edns(1232) } else { question }
    };
    let questions: Vec<_> = (0..250).map(question).collect();
    let readers = [(); 4].map(|()| send_all(daemon.tcp(), &questions));
    gate.open();
    readers.iter().for_each(|reader| assert_all_answered(reader, &questions));
    assert!(daemon.log_lines(WARNING).is_empty());
}

#[test]
fn idle_connections_are_not_closed_for_replies_that_they_have_read() {
    let (daemon, _upstream, gate) = start_gated();
    gate.open();
    let large = query("large.held.test", RecordType::NULL);
    let connect = |_| {
        let connection = daemon.tcp().connect();
        connection.ask(&large);
        connection
    };
    let idle: Vec<_> = (0..TOO_MANY + 100).map(connect).collect();
    assert!(idle.iter().all(Connection::is_open));
}
