//! Fixed strings that are compared with a query's name or type.

use super::evaluate::Node;
use super::typed::Typed;
use super::value::Value;
use crate::dns::wire::Name;

/// Gives a name in another script its `xn--` form, and warns of strings that can never match.
pub fn check(operator: &str, left: &mut Typed, right: &mut Typed, warnings: &mut Vec<String>) {
    let (subject, fixed) = match (operator, &mut left.node, &mut right.node) {
        ("==" | "!=" | "endsWith", Node::Call(subject, _), Node::Constant(fixed))
        | ("==" | "!=", Node::Constant(fixed), Node::Call(subject, _)) => {
            (subject.name, std::slice::from_mut(fixed))
        }
        ("in", Node::Call(subject, _), Node::Constant(Value::List(fixed))) => {
            (subject.name, fixed.as_mut_slice())
        }
        _ => return,
    };
    for value in fixed {
        let Value::Text(text) = value else { continue };
        let matching = match subject {
            "name" => {
                *text = in_ascii(text).unwrap_or_else(|| text.clone());
                format!("{}.", text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase())
            }
            "type" | "class" => text.to_ascii_uppercase(),
            _ => return,
        };
        if matching != *text {
            warnings.push(format!("`{subject}()` never matches '{text}': write '{matching}'"));
        }
    }
}

/// It keeps the dots at either end as they were typed.
fn in_ascii(text: &str) -> Option<String> {
    let labels = Some(text.trim_matches('.')).filter(|labels| !labels.is_ascii())?;
    let name = labels.parse::<Name>().ok()?.to_string();
    Some(text.replacen(labels, name.trim_end_matches('.'), 1))
}
