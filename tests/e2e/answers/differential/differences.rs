//! Every way in which unloop's replies are meant to differ from those of CoreDNS 1.8.4.

use super::*;

#[derive(Clone, Copy)]
pub struct Difference {
    pub reason: &'static str,
    /// Turns the reply of CoreDNS 1.8.4 into unloop's.
    pub apply: fn(&mut ComparableReply),
}

// Where unloop departs from every version of CoreDNS.

pub const RA_WHERE_THE_BLOCK_FORWARDS: Difference = Difference {
    reason: "unloop sets RA on its own replies wherever the block forwards",
    apply: |reply| _ = reply.flags.insert("ra"),
};

pub const NO_AA_ON_HITS: Difference = Difference {
    reason: "unloop does not claim authority for a cached answer",
    apply: |reply| _ = reply.flags.remove("aa"),
};

pub const SOA_MINIMUM_COUNTS: Difference = Difference {
    reason: "unloop keeps a denial no longer than the SOA's MINIMUM",
    apply: |reply| reply.authorities[0] = reply.authorities[0].replacen(" 300 ", " 20 ", 1),
};

pub const TRUNCATED_REPLIES_ARE_FETCHED: Difference = Difference {
    reason: "unloop repeats a query over TCP when the upstream truncates",
    apply: |reply| {
        reply.flags.remove("tc");
        reply.answers.push("truncated.test. 300 IN A 192.0.2.1".into());
    },
};

pub const QUESTION_IS_ALWAYS_RESTORED: Difference = Difference {
    reason: "unloop gives the client its own question back after `rewrite continue` too",
    apply: |reply| reply.repeats_the_question = true,
};

pub const ALIAS_WITHOUT_DATA_HAS_AN_SOA: Difference = Difference {
    reason: "`file` denies with an SOA at the end of an alias too (RFC 2308 section 2.2)",
    apply: |reply| reply.authorities = vec![file::SOA_LINE.into()],
};

pub const DO_IS_ONLY_ECHOED: Difference = Difference {
    reason: "`nsid` does not set DO for a client that did not (RFC 3225)",
    apply: |reply| _ = reply.flags.remove("do"),
};

// Where CoreDNS has changed since 1.8.4, and unloop follows 1.14.7.

pub const ACL_GIVES_AN_EXTENDED_ERROR: Difference = Difference {
    reason: "`acl` says why with an extended error",
    apply: |reply| _ = reply.options.as_mut().map(|codes| codes.insert(15)),
};

pub const NAMES_UNDER_LOCALHOST_RESOLVE: Difference = Difference {
    reason: "`local` answers for names under localhost",
    apply: |reply| {
        reply.code = NoError;
        reply.authorities.clear();
        reply.answers.push("app.localhost. 604800 IN A 127.0.0.1".into());
    },
};

pub const STOP_RESTORES_THE_QUESTION: Difference = Difference {
    reason: "`rewrite stop` gives the client its question back, whatever the rule",
    apply: |reply| reply.repeats_the_question = true,
};

pub const DANGLING_ALIAS_HAS_AN_SOA: Difference = Difference {
    reason: "`file` gives the SOA with an alias whose target does not exist",
    apply: ALIAS_WITHOUT_DATA_HAS_AN_SOA.apply,
};

pub const FILE_REFUSES_OTHER_ZONES: Difference = Difference {
    reason: "`file` refuses other zones when no plugin follows it",
    apply: |reply| reply.code = Refused,
};
