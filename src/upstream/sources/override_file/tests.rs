use super::*;

const FILE: &str = "upstreams.conf";

fn parse(bytes: &[u8]) -> Result<Override, Diagnostic> {
    Override::parse(Path::new(FILE), bytes)
}

#[track_caller]
fn upstreams(bytes: &[u8], zone: &str) -> Vec<String> {
    let list = &parse(bytes).unwrap().zones[&zone.parse::<Name>().unwrap()];
    list.iter().map(|(target, _)| target.to_string()).collect()
}

fn rewritten(change: &Change, old: &[u8]) -> Result<Vec<u8>, String> {
    change.rewrite(Path::new(FILE), old).map_err(|error| error.to_string())
}

fn zone(text: &str) -> Subject {
    Subject::zone(text).unwrap()
}

fn set(subject: Subject, values: &[&str]) -> Change {
    Change::set(subject, values).unwrap()
}

#[test]
fn upstreams_may_be_typed_in_many_ways() {
    let spellings: [&[u8]; _] = [
        b"nameserver 10.0.0.1\nnameserver 10.0.0.2\n",
        b"\xef\xbb\xbfNameServer\t10.0.0.1\r\n\r\n  NAMESERVER 10.0.0.2:53",
        b"# \xff\0\r x\nnameserver 10.0.0.1;a\nnameserver 10.0.0.2#b",
        b"nameserver 10.0.0.1,10.0.0.2, 10.0.0.1,",
        b"10.0.0.1\ndns://10.0.0.2 #53",
        b"# old Mac\rforward . 10.0.0.1\rnameserver\xc2\xa010.0.0.2\r",
        b"search a\ndomain b\noptions c:1\nsortlist d\nlookup e\nfamily f\n10.0.0.1 10.0.0.2",
    ];
    for text in spellings {
        assert_eq!(upstreams(text, "."), ["10.0.0.1:53", "10.0.0.2:53"], "{}", text.escape_ascii());
    }
}

#[test]
fn every_kind_of_line_adds_to_its_own_list() {
    let text = b"forward Corp.Example. 10.0.0.1\nforward corp.example /run/r.conf\n\
        forward 10.2.0.0/23 10.0.0.3\nfallback 10.0.0.4\nhost 10.0.0.5 a B.\nhost ::5 b";
    assert_eq!(upstreams(text, "corp.example"), ["10.0.0.1:53", "/run/r.conf"]);
    assert_eq!(upstreams(text, "1.2.10.in-addr.arpa"), ["10.0.0.3:53"]);
    let parsed = parse(text).unwrap();
    assert_eq!(parsed.fallback, [("10.0.0.4".parse().unwrap(), 4)]);
    assert_eq!(format!("{:?}", parsed.hosts), "{a.: [10.0.0.5], b.: [10.0.0.5, ::5]}");
}

#[test]
fn mistakes_are_refused_with_a_suggestion() {
    for (line, expected) in [
        ("namesever 10.0.0.1", "did you mean `nameserver`?"),
        ("nameserver=10.0.0.1", "put only a space after `nameserver`"),
        ("nameserver", "write `nameserver UPSTREAM...`"),
        ("nameserver 10.0.0.1#5353", "write `10.0.0.1:5353`"),
        ("10.0.0.256", "not an IP address"),
        ("forward corp.example", "write `forward ZONE UPSTREAM...`"),
        ("forward 10.0.0.1 10.0.0.2", "it is an address"),
        ("forward 10.0.0.0/33 10.0.0.2", "a network is IP/LENGTH"),
        ("forward *.corp 10.0.0.1", "no wildcards"),
        ("forward “corp” 10.0.0.1", "the smart quote “"),
        ("name\u{ad}server 10.0.0.1", "a soft hyphen"),
        ("host registry.example 10.0.0.1", "write `host IP NAME...`"),
        ("host 10.0.0.1 10.0.0.2 a", "it is an address"),
    ] {
        let error = parse(format!("# first\n{line}\n").as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("upstreams.conf:2: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn each_limit_is_a_refusal_that_states_it() {
    let refusal = |count, line: fn(u32) -> String| {
        parse((0..count).map(line).collect::<String>().as_bytes()).unwrap_err().to_string()
    };
    assert!(refusal(65, |n| format!("10.0.0.{n}\n")).contains(":65: this is over the limit of 64"));
    assert!(refusal(65, |n| format!("host 10.0.0.{n} a\n")).contains("64 addresses"));
    assert!(refusal(800, |_| "forward 10.0.0.0/17 ::1\n".into()).contains("100000 entries"));
}

#[test]
fn set_keeps_comments_other_lines_and_the_style_of_the_file() {
    let old =
        b"\xef\xbb\xbf# caf\xe9\r\n10.0.0.1 ; one\r\nsearch a\r\nforward . 10.0.0.2 # two\r\n#end";
    assert_eq!(
        rewritten(&set(zone("."), &["::1", "::2"]), old).unwrap(),
        b"\xef\xbb\xbf# caf\xe9\r\nnameserver ::1 ; one\r\nnameserver ::2\r\nsearch a\r\n# two\r\n#end"
    );
    let appended = rewritten(&set(Subject::Fallback, &["::1"]), old).unwrap();
    assert_eq!(appended, [old.as_slice(), b"\r\nfallback ::1\r\n"].concat());
}

#[test]
fn an_edit_keeps_utf16_and_refuses_to_damage_it() {
    for bytes_of in [u16::to_le_bytes, u16::to_be_bytes] {
        let encode = |text: &str| text.encode_utf16().flat_map(bytes_of).collect::<Vec<_>>();
        let old = encode("\u{feff}# 名 😀\r\n10.0.0.1 # é\r\n");
        let change = set(zone("."), &["::1"]);
        let new = encode("\u{feff}# 名 😀\r\nnameserver ::1 # é\r\n");
        assert_eq!(rewritten(&change, &old).unwrap(), new);
        let half_a_pair = [encode("\u{feff}# "), bytes_of(0xd800).to_vec()].concat();
        assert!(rewritten(&change, &half_a_pair).unwrap_err().contains("not valid UTF-16"));
    }
}

#[test]
fn a_line_about_several_subjects_keeps_the_others() {
    let old = b"forward 10.0.0.0/23 ::1\nhost ::2 a B c\n";
    assert_eq!(
        rewritten(&Change::unset(zone("10.0.1.0/24")), old).unwrap(),
        b"forward 0.0.10.in-addr.arpa. ::1\nhost ::2 a B c\n"
    );
    assert_eq!(
        rewritten(&set(Subject::host("b.").unwrap(), &["::3"]), old).unwrap(),
        b"forward 10.0.0.0/23 ::1\nhost ::2 a c\nhost ::3 b.\n"
    );
}

#[test]
fn set_mends_its_own_lines_but_leaves_no_broken_file() {
    let change = set(zone("."), &["::1", "::2"]);
    assert_eq!(
        rewritten(&change, b"nameserver 10.0").unwrap(),
        b"nameserver ::1\nnameserver ::2\n"
    );
    let error = rewritten(&change, b"nameserver ::3\noops\n").unwrap_err();
    assert!(error.starts_with("upstreams.conf:2: unknown keyword `oops`"), "{error}");
}

#[test]
fn a_value_cannot_smuggle_in_other_words() {
    for value in ["/a\nhost ::1 b", "/a ::1", "/a#b", "/a;b", "/a\0"] {
        assert!(Change::set(zone("."), &[value]).is_err(), "{value:?}");
    }
    assert!(Subject::zone("a ::1\nforward b").is_err());
}
