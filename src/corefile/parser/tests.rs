use std::fs;

use tempfile::TempDir;

use super::*;
use crate::corefile::Severity;
use crate::corefile::limits::{MAX_IMPORTS, MAX_WORDS};

fn parse(text: &str) -> Result<Corefile, Diagnostic> {
    Corefile::parse(Path::new("/absent/Corefile"), text.as_bytes(), 53)
}

/// The outline of a Corefile, which must also be that of its flattened form.
#[track_caller]
fn outline(corefile: Result<Corefile, Diagnostic>) -> String {
    let corefile = corefile.unwrap();
    assert_eq!(parse(&corefile.flattened()).unwrap().outline(), corefile.outline());
    corefile.outline()
}

#[track_caller]
fn rejection(text: &str) -> String {
    parse(text).unwrap_err().to_string().replace("/absent/", "")
}

fn warnings(text: &str) -> Vec<String> {
    parse(text).unwrap().warnings.iter().map(Diagnostic::to_string).collect()
}

fn read(files: &[(&str, &str)]) -> Result<Corefile, Diagnostic> {
    let dir = TempDir::new().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Corefile::read(&dir.path().join("Corefile"), 53)
}

#[test]
fn a_block_may_be_laid_out_in_many_ways() {
    for text in [
        ". {\n a b {\n  c d\n }\n e\n}\n",
        "\u{feff}.:53\r\n{\r\na b { # f\r\nc d\r\n}\r\ne {\r\n}\r\n}",
        "DNS://.\na \"b\" { c d }\ne { }",
        "(s) { e }\n. { a b {\nc d\n}\nimport s\n}",
    ] {
        assert_eq!(outline(parse(text)), r#"dns://.:53 {"a" "b" {"c" "d" {}}"e" {}}"#, "{text}");
    }
    assert_eq!(outline(parse("# nothing\n")), "");
    assert_eq!(outline(parse("a { } b")), "dns://a.:53 {}dns://b.:53 {}");
}

#[test]
fn keys_have_schemes_ports_and_networks() {
    assert_eq!(
        outline(parse(
            "Example.ORG:54, tls://a,\n b. {$UNLOOP_UNSET} 10.0.0.0/23 fd00::/8:55 {\n}"
        )),
        "dns://example.org.:54 tls://a.:853 dns://b.:53 dns://0.0.10.in-addr.arpa.:53 \
         dns://1.0.10.in-addr.arpa.:53 dns://d.f.ip6.arpa.:55 {}"
    );
    let other_default = Corefile::parse(Path::new("Corefile"), b"a tls://b c:53", 1053).unwrap();
    assert_eq!(other_default.outline(), "dns://a.:1053 tls://b.:853 dns://c.:53 {}");
}

#[test]
fn mistakes_are_refused_at_their_line() {
    for (text, expected) in [
        (". { whoami }", "Corefile:1: unexpected `}` (put `}` on a line of its own)"),
        (". {\nforward . a {\nforce_tcp }\n}", "Corefile:3: unexpected `}`"),
        (". {\ncache {\n} }", "Corefile:3: unexpected `}`"),
        (". {\ncache\n{\n}\n}", "Corefile:3: this `{` follows no directive"),
        ("\n. {\ncache\n", "Corefile:2: this `{` is never closed"),
        (". {\nlog \"a\n}\n", "Corefile:2: this quote is never closed"),
        (". {\n}\n}", "Corefile:3: this `}` closes nothing"),
        ("a, {\n}", "Corefile:1: no zone follows this comma"),
        (":53 {\n}", "write `.:53`"),
        (".:53{\n}", "put a space before `{`"),
        ("a:65536", "the port of `a:65536`"),
        ("a:", "the port of `a:`"),
        ("grpc://. {\n}", "does not serve `grpc://`"),
        ("(s) {\n}\n(s) {\n}", "Corefile:3: the snippet `s` is already defined"),
        (". {\nimport s\n}\n(s) {\n}", "a snippet must be defined above"),
        ("import a b", "exactly one argument"),
        ("import {$UNLOOP_UNSET}", "$UNLOOP_UNSET is not set"),
        ("import */*", "too many wildcards"),
        ("import [ab]", "too many wildcards"),
        (".\0 \0{\0", "UTF-16"),
        ("# old Mac\r. {\r}\r", "end in CR alone"),
    ] {
        let rejection = rejection(text);
        assert!(rejection.contains(expected), "{text:?} gave: {rejection}");
    }
}

#[test]
fn what_coredns_takes_in_silence_gets_a_warning() {
    for (text, expected) in [
        ("a,b {\n}", "put a space after each comma"),
        ("example.org{\nlog\n}", "put a space before `{`"),
        ("127.0.0.1:53 {\n}", "use `bind`"),
        ("\"\" {\nlog\n}", "names no zone"),
        (".\nlog {%UNLOOP_UNSET%}", "$UNLOOP_UNSET is not set"),
        (".\nchaos “a", "the smart quote “ (U+201C)"),
        (".\nchaos \"“a”\u{200b}\"", "a zero-width space (U+200B)"),
        (". {\ncache {\n}\n", "this `{` is never closed"),
        (".\nlog \"a b\\", "this quote is never closed"),
        ("import custom/*.server", "No files matching import glob pattern: custom/*.server"),
    ] {
        assert!(matches!(&warnings(text)[..], [only] if only.contains(expected)), "{text:?}");
        outline(parse(text));
    }
}

#[test]
fn imports_work_at_every_level_and_start_from_their_own_file() {
    let corefile = read(&[
        ("Corefile", "import zones/*.server\nimport */only\n. {\nimport shared\n}"),
        ("shared", "hidden by the snippet"),
        ("zones/b.server", "b {\nforward {\nimport options\n}\n}"),
        ("zones/.a.server", "\u{feff}(shared) {\nimport options\n}"),
        ("zones/options", "force_tcp"),
        ("zones/only", "c {\n}"),
        ("zones/ignored.txt", "}"),
    ]);
    assert_eq!(
        outline(corefile),
        r#"dns://b.:53 {"forward" {"force_tcp" {}}}dns://c.:53 {}dns://.:53 {"force_tcp" {}}"#
    );
}

#[test]
fn a_failed_import_names_its_cause() {
    let failure = |files| read(files).unwrap_err().to_string();
    assert!(failure(&[("Corefile", "import a.conf")]).contains("a.conf: No such file"));
    assert!(failure(&[("Corefile", "import d*"), ("dir/a", "")]).contains("it is a directory"));
    assert!(failure(&[("Corefile", "import a"), ("a", "\n}")]).contains("/a:2: "));
    assert!(failure(&[("Corefile", "import *")]).contains("does `*` import itself?"));
}

#[test]
fn each_limit_is_a_refusal_that_states_it() {
    assert!(rejection("(s) {\nimport s\n}\nimport s").contains("limit of 32 deep"));
    assert!(rejection(&format!(".\n{}", "a {\n".repeat(17))).contains("limit of 16 deep"));
    assert!(rejection(&"a ".repeat(MAX_WORDS + 1)).contains("limit of 1000000 words"));
    assert!(rejection(&"10.0.0.0/17 ".repeat(800)).contains("limit of 100000 zones"));
    assert!(rejection(&"#".repeat(MAX_SIZE as usize + 1)).contains("limit of 32 MiB"));

    let doubling = |first: &str| {
        let level = |n: u32| format!("(s{}) {{\nimport s{n}\nimport s{n}\n}}\n", n + 1);
        format!("(s0) {{\n{first}\n}}\n{}.\nimport s30", (0..30).map(level).collect::<String>())
    };
    assert!(rejection(&doubling("")).contains(&format!("limit of {MAX_IMPORTS} imports")));
    assert!(rejection(&doubling(&"a".repeat(1 << 16))).contains("bytes of words"));
}

#[test]
fn flattening_keeps_variables_out_of_the_text() {
    let flat = parse(".\nlog {$CARGO_PKG_NAME}").unwrap().flattened();
    assert!(flat.contains("log {$CARGO_PKG_NAME}"), "{flat}");
}

#[test]
fn the_digest_covers_words_and_lines_but_not_comments() {
    let digest = |text| parse(text).unwrap().digest();
    let plain = digest(". {\nlog a b\n}");
    assert_eq!(plain.len(), 128);
    assert_eq!(plain, digest(".  { # note\n\tlog a b\n}\n"));
    assert_ne!(plain, digest(". {\n\nlog a b\n}"));
    assert_ne!(plain, digest(". {\nlog \"a b\"\n}"));
}

#[test]
fn a_rendered_fault_is_underlined_and_cannot_steer_the_terminal() {
    let error = parse(". {\n\tlog é\u{1b}[2J }\r\n}").unwrap_err().render(Severity::Error);
    assert!(!error.contains("\u{1b}[2J"));
    let plain = anstream::adapter::strip_str(&error).to_string();
    let lines: Vec<_> = plain.lines().collect();
    assert_eq!(lines[0], "error: unexpected `}`");
    assert!(lines[1].contains("/absent/Corefile:2"), "{plain}");
    assert_eq!(lines[3..5], ["2 |  log é\\u{1b}[2J }", "  |                 ^"], "{plain}");
    assert!(plain.ends_with("help: put `}` on a line of its own"), "{plain}");
}

#[test]
fn a_huge_word_makes_no_huge_message() {
    let error = parse(&"é".repeat(100_000)).unwrap_err();
    assert!(error.render(Severity::Error).len() < 3000);
}
