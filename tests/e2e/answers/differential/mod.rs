//! The same Corefiles and queries through CoreDNS 1.8.4 and unloop.
//!
//! The replies must have the same code, flags and records, but for the named [`Difference`]s.

mod differences;
mod forwarding;
mod local_answers;

use std::collections::BTreeSet;

use self::differences::Difference;
use super::*;

/// What is compared of a reply.
#[derive(Clone, Debug, PartialEq)]
struct ComparableReply {
    code: ResponseCode,
    flags: BTreeSet<&'static str>,
    repeats_the_question: bool,
    answers: Vec<String>,
    authorities: Vec<String>,
    additionals: Vec<String>,
    /// `None` without an OPT.
    options: Option<BTreeSet<u16>>,
}

impl ComparableReply {
    fn of(reply: &Message, query: &Message) -> Self {
        let flags = [
            ("aa", reply.authoritative),
            ("tc", reply.truncation),
            ("rd", reply.recursion_desired),
            ("ra", reply.recursion_available),
            ("ad", reply.authentic_data),
            ("cd", reply.checking_disabled),
            ("do", reply.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok)),
        ];
        let codes = |edns: &Edns| {
            edns.options().as_ref().iter().map(|(code, _)| u16::from(*code)).collect()
        };
        let spelled = |message: &Message| message.queries[0].to_string();
        Self {
            code: reply.response_code,
            flags: flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| flag).collect(),
            repeats_the_question: spelled(reply) == spelled(query),
            answers: lines(&reply.answers),
            authorities: lines(&reply.authorities),
            additionals: lines(&reply.additionals),
            options: reply.edns.as_ref().map(codes),
        }
    }
}

/// Both servers, running the same Corefile.
struct ServerPair {
    coredns: CoreDns,
    unloop: Daemon,
    protocol: Protocol,
    /// Removes from both replies whatever depends on chance or the clock.
    normalise: fn(&mut Message),
}

impl ServerPair {
    fn block(directives: &str) -> Self {
        Self::start(&format!(".:@port {{\nbind 127.0.0.1\n{directives}\n}}"), &[])
    }

    fn start(corefile: &str, files: &[(&str, &str)]) -> Self {
        let (sandbox, mut builder) = (Sandbox::new(), Daemon::corefile(corefile));
        for (path, text) in files {
            sandbox.write(path, text);
            builder = builder.file(path, text);
        }
        let coredns = CoreDns::start_in(sandbox, free_port(), corefile);
        coredns.wait_for_log("CoreDNS-1.8.4");
        Self { coredns, unloop: builder.start(), protocol: Protocol::Udp, normalise: |_| {} }
    }

    #[track_caller]
    fn assert_same(&self, query: &Message) {
        self.assert_same_except(&[], query);
    }

    /// Asks for each name and type, with and without EDNS.
    #[track_caller]
    fn assert_all_same(&self, differences: &[Difference], names: &[&str], kinds: &[RecordType]) {
        for name in names {
            for &kind in kinds {
                self.assert_same_except(differences, &query(name, kind));
                self.assert_same_except(differences, &query(name, kind).with_edns(1232));
            }
        }
    }

    /// Each difference must show, so that none outlives its cause.
    #[track_caller]
    fn assert_same_except(&self, differences: &[Difference], query: &Message) {
        let [mut expected, actual] = [self.coredns.address, self.unloop.address].map(|server| {
            let mut reply = Client::new(server, self.protocol).ask(query);
            (self.normalise)(&mut reply);
            ComparableReply::of(&reply, query)
        });
        for difference in differences {
            let before = expected.clone();
            (difference.apply)(&mut expected);
            assert_ne!(before, expected, "no sign that {}", difference.reason);
        }
        // unloop says why wherever it fails or refuses.
        if matches!(
            expected.code,
            ServFail | Refused | ResponseCode::BADVERS | ResponseCode::BADSIG
        ) && actual.options.as_ref().is_some_and(|codes| codes.contains(&15))
        {
            expected.options.iter_mut().for_each(|codes| _ = codes.insert(15));
        }
        assert_eq!(actual, expected, "unloop (left) and CoreDNS (right) on {}", query.queries[0]);
    }
}
