//! `view`: makes a block take only the queries for which its expressions are true.
//!
//! The language is a part of expr-lang's. `lexer` and `parser` read an expression, `typed` checks
//! its types, and `evaluate` runs the result with the operators and functions of `functions`.

mod comparisons;
mod evaluate;
mod functions;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;
mod typed;
mod value;

use self::evaluate::Context;
use self::value::Type;
use super::{Setup, metadata};
use crate::corefile::{Diagnostic, Directive, Token};

const NEVER_TRUE: &str = "the view takes no query that depends on it";

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let [name] = directive.exactly("NAME { expr EXPRESSION }")?;
    let mut conditions = Vec::new();
    for option in &directive.options {
        option.name.choice("option", &[("expr", ())])?;
        option.no_options()?;
        let words = option.arguments(1.., "EXPRESSION")?;
        let text = Vec::from_iter(words.iter().map(Token::as_str)).join(" ");
        let (expression, notes) = parser::parse(&text).map_err(|error| Diagnostic {
            help: error.help,
            ..word_at(words, error.offset).error(error.message)
        })?;
        if !expression.kind.may_be(Type::Bool) {
            let message = format!("this gives {}, and so is never true", expression.kind);
            setup.warn(option.error(message).help(NEVER_TRUE));
        }
        for warning in notes.warnings {
            setup.warn(option.error(warning).help(NEVER_TRUE));
        }
        metadata::check_labels(notes.labels.iter().map(String::as_str), &option.name, setup);
        conditions.push(expression.node);
    }
    let (name, metadata) = (name.text.clone(), setup.settings.metadata.clone());
    metadata.provide(move |label, _, _| (label == "view/name").then(|| name.clone()));
    setup.settings.view = Some(Box::new(move |request| {
        conditions
            .iter()
            .all(|condition| condition.holds(&Context { request, metadata: &metadata }))
    }));
    Ok(())
}

/// The word that holds an offset into the joined words. There is at least one.
fn word_at(words: &[Token], mut offset: usize) -> &Token {
    for word in words {
        match offset.checked_sub(word.text.len() + 1) {
            Some(rest) => offset = rest,
            None => return word,
        }
    }
    &words[words.len() - 1]
}
