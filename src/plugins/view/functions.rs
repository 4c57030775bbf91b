//! The operators and functions of expressions, each with the types that it takes and gives.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;

use super::evaluate::{BUDGET, Context};
use super::value::Type::{self, Any, Bool, Float, Int, Text};
use super::value::Value;
use crate::dns::wire::header;

type Arguments<'a> = [Cow<'a, Value>];
/// The types of the arguments, and then that of the result.
type Signature = &'static [Type];
/// `None` is a failure, such as an index that is out of range.
type Run = fn(&Arguments<'_>, &Context<'_>) -> Option<Value>;

pub struct Function {
    pub name: &'static str,
    signatures: &'static [Signature],
    /// It is given as many arguments as one of its signatures has.
    pub run: Run,
}

pub fn named(name: &str) -> Option<&'static Function> {
    [QUERY, OPERATORS, BUILTINS].into_iter().flatten().find(|function| function.name == name)
}

impl Function {
    /// `None` if it can never take such arguments.
    pub fn result_for(&self, given: &[Type]) -> Option<Type> {
        let results = |fits: fn(Type, Type) -> bool| {
            let signatures = self.signatures.iter().filter_map(|it| it.split_last());
            let fitting = signatures.filter(move |(_, wanted)| {
                wanted.len() == given.len() && given.iter().zip(*wanted).all(|(a, b)| fits(*a, *b))
            });
            fitting.map(|(result, _)| *result)
        };
        results(Type::is).next().or_else(|| results(Type::may_be).reduce(Type::or))
    }
}

const fn function(name: &'static str, signatures: &'static [Signature], run: Run) -> Function {
    Function { name, signatures, run }
}

const LIST: Type = Type::List(&Any);
const INTS: Type = Type::List(&Int);
const TEXTS: Type = Type::List(&Text);

const ARITHMETIC: &[Signature] = &[&[Int, Int, Int], &[Float, Float, Float]];
const EQUALITY: &[Signature] =
    &[&[Float, Float, Bool], &[Text, Text, Bool], &[Bool, Bool, Bool], &[LIST, LIST, Bool]];
const ORDER: &[Signature] = &[&[Float, Float, Bool], &[Text, Text, Bool]];
const TEXT_TEST: &[Signature] = &[&[Text, Text, Bool]];
const ELEMENT: &[Signature] = &[&[TEXTS, Text], &[INTS, Int], &[LIST, Any]];

const QUERY: &[Function] = &[
    function("name", &[&[Text]], |_, it| shown(it.request.query.name())),
    function("type", &[&[Text]], |_, it| shown(it.request.query.qtype)),
    function("class", &[&[Text]], |_, it| shown(it.request.query.qclass)),
    function("proto", &[&[Text]], |_, it| shown(it.request.client.protocol.as_str())),
    function("size", &[&[Int]], |_, it| integer(it.request.query.bytes().len())),
    function("id", &[&[Int]], |_, it| integer(it.request.query.id().into())),
    function("opcode", &[&[Int]], |_, it| integer(header::opcode(it.request.query.bytes()).into())),
    function("do", &[&[Bool]], |_, it| truth(it.request.query.dnssec_ok())),
    function("bufsize", &[&[Int]], |_, it| {
        integer(it.request.query.size_limit(it.request.client.protocol))
    }),
    function("client_ip", &[&[Text]], |_, it| shown(it.request.client.peer.ip())),
    function("port", &[&[Text]], |_, it| shown(it.request.client.peer.port())),
    function("server_ip", &[&[Text]], |_, it| shown(it.request.client.local.ip())),
    function("server_port", &[&[Text]], |_, it| shown(it.request.client.local.port())),
    function("incidr", TEXT_TEST, |a, _| {
        let address = a[0].text()?.parse::<IpAddr>().ok()?.to_canonical();
        truth(a[1].text()?.parse::<IpNet>().ok()?.contains(&address))
    }),
    function("metadata", &[&[Text, Text]], |a, it| {
        Some(Value::Text(it.metadata.get(a[0].text()?, it.request).unwrap_or_default()))
    }),
];

/// `VALUE in LOW..HIGH`, with the value last.
pub static IN_RANGE: Function =
    function("in", &[], |a, _| truth(a[0].compare(&a[2])?.is_le() && a[2].compare(&a[1])?.is_le()));

const OPERATORS: &[Function] = &[
    function("not", &[&[Bool, Bool]], |a, _| truth(!a[0].bool()?)),
    function("==", EQUALITY, |a, _| truth(a[0] == a[1])),
    function("!=", EQUALITY, |a, _| truth(a[0] != a[1])),
    function("<", ORDER, |a, _| truth(a[0].compare(&a[1])?.is_lt())),
    function(">", ORDER, |a, _| truth(a[0].compare(&a[1])?.is_gt())),
    function("<=", ORDER, |a, _| truth(a[0].compare(&a[1])?.is_le())),
    function(">=", ORDER, |a, _| truth(a[0].compare(&a[1])?.is_ge())),
    // The last signature admits any value beside a list of mixed types.
    function(
        "in",
        &[&[Text, TEXTS, Bool], &[Float, INTS, Bool], &[Any, Type::List(&Bool), Bool]],
        |a, _| truth(a[1].list()?.contains(&a[0])),
    ),
    function("contains", TEXT_TEST, |a, _| truth(a[0].text()?.contains(a[1].text()?))),
    function("startsWith", TEXT_TEST, has_prefix),
    function("endsWith", TEXT_TEST, has_suffix),
    function("..", &[&[Int, Int, INTS]], |a, _| {
        let (first, last) = (a[0].int()?, a[1].int()?);
        affordable(last.saturating_sub(first).max(0) as usize, size_of::<Value>())?;
        Some(Value::List((first..=last).map(Value::Int).collect()))
    }),
    function(
        "+",
        &[
            &[Int, Int, Int],
            &[Float, Float, Float],
            &[Text, Text, Text],
            &[Int, Int],
            &[Float, Float],
        ],
        |a, _| match (a[0].text(), a.last()?.text()) {
            (Some(left), Some(right)) if a.len() == 2 => Some(Value::Text([left, right].concat())),
            _ => arithmetic(a, i64::wrapping_add, |x, y| x + y),
        },
    ),
    function(
        "-",
        &[&[Int, Int, Int], &[Float, Float, Float], &[Int, Int], &[Float, Float]],
        |a, _| arithmetic(a, i64::wrapping_sub, |x, y| x - y),
    ),
    function("*", ARITHMETIC, |a, _| arithmetic(a, i64::wrapping_mul, |x, y| x * y)),
    function("/", &[&[Float, Float, Float]], |a, _| {
        Some(Value::Float(a[0].float()? / a[1].float()?))
    }),
    function("%", &[&[Int, Int, Int]], |a, _| a[0].int()?.checked_rem(a[1].int()?).map(Value::Int)),
    function("**", &[&[Float, Float, Float]], |a, _| {
        Some(Value::Float(a[0].float()?.powf(a[1].float()?)))
    }),
    function("??", &[&[Text, Text, Text], &[Int, Int, Int], &[Any, Any, Any]], |a, _| {
        Some(Value::clone(if *a[0] == Value::Nil { &a[1] } else { &a[0] }))
    }),
    function("[]", &[&[TEXTS, Int, Text], &[INTS, Int, Int], &[LIST, Int, Any]], |a, _| {
        let list = a[0].list()?;
        list.get(usize::try_from(from_either_end(a[1].int()?, list.len())).ok()?).cloned()
    }),
    function(
        "[:]",
        &[&[Text, Int, Int, Text], &[TEXTS, Int, Int, TEXTS], &[LIST, Int, Int, LIST]],
        slice,
    ),
];

const BUILTINS: &[Function] = &[
    function("len", &[&[Text, Int], &[LIST, Int]], |a, _| match a[0].text() {
        Some(text) => integer(text.chars().count()),
        None => integer(a[0].list()?.len()),
    }),
    function("lower", &[&[Text, Text]], |a, _| Some(Value::Text(a[0].text()?.to_lowercase()))),
    function("upper", &[&[Text, Text]], |a, _| Some(Value::Text(a[0].text()?.to_uppercase()))),
    function("trim", &[&[Text, Text], &[Text, Text, Text]], |a, _| match a.get(1) {
        Some(set) => set
            .text()
            .zip(a[0].text())
            .map(|(set, text)| text.trim_matches(|c| set.contains(c)).into()),
        None => Some(a[0].text()?.trim().into()),
    }),
    function("trimPrefix", &[&[Text, Text, Text]], |a, _| {
        Some(a[0].text()?.strip_prefix(a[1].text()?).or(a[0].text())?.into())
    }),
    function("trimSuffix", &[&[Text, Text, Text]], |a, _| {
        Some(a[0].text()?.strip_suffix(a[1].text()?).or(a[0].text())?.into())
    }),
    function("hasPrefix", TEXT_TEST, has_prefix),
    function("hasSuffix", TEXT_TEST, has_suffix),
    function("indexOf", &[&[Text, Text, Int]], |a, _| position(a[0].text()?.find(a[1].text()?))),
    function("lastIndexOf", &[&[Text, Text, Int]], |a, _| {
        position(a[0].text()?.rfind(a[1].text()?))
    }),
    function("split", &[&[Text, Text, TEXTS], &[Text, Text, Int, TEXTS]], |a, _| split(a, false)),
    function("splitAfter", &[&[Text, Text, TEXTS], &[Text, Text, Int, TEXTS]], |a, _| {
        split(a, true)
    }),
    function("replace", &[&[Text, Text, Text, Text], &[Text, Text, Text, Int, Text]], |a, _| {
        let (text, from, to) = (a[0].text()?, a[1].text()?, a[2].text()?);
        affordable(text.len(), to.len())?;
        Some(Value::Text(text.replacen(from, to, limit(a.get(3))?)))
    }),
    function("repeat", &[&[Text, Int, Text]], |a, _| {
        let (text, count) = (a[0].text()?, usize::try_from(a[1].int()?).ok()?);
        affordable(count, text.len()).map(|()| Value::Text(text.repeat(count)))
    }),
    function("join", &[&[TEXTS, Text], &[TEXTS, Text, Text]], |a, _| {
        let parts: Vec<_> = a[0].list()?.iter().map(Value::text).collect::<Option<_>>()?;
        let separator = a.get(1).map_or(Some(""), |it| it.text())?;
        affordable(parts.len(), separator.len()).map(|()| Value::Text(parts.join(separator)))
    }),
    function("first", ELEMENT, |a, _| Some(a[0].list()?.first().cloned().unwrap_or(Value::Nil))),
    function("last", ELEMENT, |a, _| Some(a[0].list()?.last().cloned().unwrap_or(Value::Nil))),
    function("string", &[&[Any, Text]], |a, _| shown(&a[0])),
    function("int", &[&[Float, Int], &[Text, Int]], |a, _| match *a[0] {
        Value::Float(number) => Some(Value::Int(number as i64)),
        _ => a[0].int().or_else(|| a[0].text()?.parse().ok()).map(Value::Int),
    }),
    function("float", &[&[Float, Float], &[Text, Float]], |a, _| {
        a[0].float().or_else(|| a[0].text()?.parse().ok()).map(Value::Float)
    }),
    function("abs", &[&[Int, Int], &[Float, Float]], |a, _| {
        arithmetic(a, |_, x| x.wrapping_abs(), |_, x| x.abs())
    }),
    function("min", ARITHMETIC, |a, _| extreme(a, Ordering::Less)),
    function("max", ARITHMETIC, |a, _| extreme(a, Ordering::Greater)),
    function("bitand", &[&[Int, Int, Int]], |a, _| Some(Value::Int(a[0].int()? & a[1].int()?))),
];

fn truth(value: bool) -> Option<Value> {
    Some(Value::Bool(value))
}

fn integer(value: usize) -> Option<Value> {
    Some(Value::Int(value as i64))
}

fn shown(value: impl ToString) -> Option<Value> {
    Some(Value::Text(value.to_string()))
}

fn position(found: Option<usize>) -> Option<Value> {
    found.map_or(Some(Value::Int(-1)), integer)
}

/// Fails before a value is made that no evaluation could afford.
fn affordable(count: usize, size: usize) -> Option<()> {
    (count.checked_mul(size)? <= BUDGET).then_some(())
}

/// A count, of which none or a negative one means no limit.
fn limit(count: Option<&Cow<'_, Value>>) -> Option<usize> {
    Some(count.map_or(Some(-1), |it| it.int())?.try_into().unwrap_or(usize::MAX))
}

fn has_prefix(a: &Arguments<'_>, _: &Context<'_>) -> Option<Value> {
    truth(a[0].text()?.starts_with(a[1].text()?))
}

fn has_suffix(a: &Arguments<'_>, _: &Context<'_>) -> Option<Value> {
    truth(a[0].text()?.ends_with(a[1].text()?))
}

/// A single argument is the right operand, after a zero.
fn arithmetic(
    a: &Arguments<'_>,
    ints: fn(i64, i64) -> i64,
    floats: fn(f64, f64) -> f64,
) -> Option<Value> {
    let (left, right) = (if a.len() == 2 { &*a[0] } else { &Value::Int(0) }, a.last()?);
    Some(match (left.int(), right.int()) {
        (Some(left), Some(right)) => Value::Int(ints(left, right)),
        _ => Value::Float(floats(left.float()?, right.float()?)),
    })
}

fn extreme(a: &Arguments<'_>, wanted: Ordering) -> Option<Value> {
    Some(Value::clone(if a[1].compare(&a[0])? == wanted { &a[1] } else { &a[0] }))
}

/// A negative index counts from the end.
fn from_either_end(index: i64, length: usize) -> i64 {
    if index < 0 { index + length as i64 } else { index }
}

fn slice(a: &Arguments<'_>, _: &Context<'_>) -> Option<Value> {
    let (from, to) = (a[1].int()?, a[2].int()?);
    let range = |length: usize| {
        let [from, to] =
            [from, to].map(|it| from_either_end(it, length).clamp(0, length as i64) as usize);
        from.min(to)..to
    };
    match &*a[0] {
        Value::Text(text) => text.get(range(text.len())).map(Value::from),
        other => other.list().map(|list| Value::List(list[range(list.len())].to_vec())),
    }
}

fn split(a: &Arguments<'_>, keeps_separator: bool) -> Option<Value> {
    let (text, separator, most) = (a[0].text()?, a[1].text()?, limit(a.get(2))?);
    affordable(text.len(), size_of::<Value>())?;
    // An empty separator lies between characters, and not at either end.
    let cuts = text.match_indices(separator).map(|(at, _)| at);
    let cuts = cuts.filter(|&at| !separator.is_empty() || at > 0 && at < text.len());
    let (mut parts, mut start) = (Vec::new(), 0);
    for at in cuts.take(most.saturating_sub(1)) {
        let end = at + separator.len();
        parts.push(text[start..if keeps_separator { end } else { at }].into());
        start = end;
    }
    if most > 0 {
        parts.push(text[start..].into());
    }
    Some(Value::List(parts))
}
