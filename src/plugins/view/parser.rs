//! The grammar of expressions.

use super::comparisons;
use super::evaluate::Iteration;
use super::functions;
use super::lexer::{Error, Token, tokens};
use super::typed::{MAX_DEPTH, Notes, TOO_DEEP, Typed};
use super::value::{Type, Value};

/// The name of the element in a predicate.
const ELEMENT: &str = "#";
const NOT_PRECEDENCE: u16 = 50;
const SIGN_PRECEDENCE: u16 = 90;
const POWER_PRECEDENCE: u16 = 100;
const ORDERINGS: [&str; 4] = ["<", ">", "<=", ">="];
/// The operators that `not` may stand before.
const NEGATABLE: [&str; 5] = ["in", "matches", "contains", "startsWith", "endsWith"];

fn precedence(operator: &str) -> Option<u16> {
    Some(match operator {
        "|" => 0,
        "or" | "||" => 10,
        "and" | "&&" => 15,
        _ if ORDERINGS.contains(&operator) || NEGATABLE.contains(&operator) => 20,
        "==" | "!=" | "not" => 20,
        ".." => 25,
        "+" | "-" => 30,
        "*" | "/" | "%" => 60,
        "**" | "^" => POWER_PRECEDENCE,
        "??" => 500,
        _ => return None,
    })
}

pub fn parse(text: &str) -> Result<(Typed, Notes), Error> {
    let (variables, notes) = Default::default();
    let mut parser = Parser { tokens: tokens(text)?, position: 0, nesting: 0, variables, notes };
    let expression = parser.expression(0)?;
    parser.expect("")?;
    Ok((expression, parser.notes))
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
    nesting: usize,
    /// Those in scope, the innermost last.
    variables: Vec<(&'a str, Type)>,
    notes: Notes,
}

impl<'a> Parser<'a> {
    fn next(&self) -> &Token<'a> {
        &self.tokens[self.position.min(self.tokens.len() - 1)]
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_next = self.next().text == text;
        self.position += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, text: &str) -> Result<(), Error> {
        match self.eat(text) {
            true => Ok(()),
            false if text.is_empty() => Err(self.unexpected("an operator")),
            false => Err(self.unexpected(&format!("`{text}`"))),
        }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let Token { offset, text, .. } = *self.next();
        let found = if text.is_empty() { "the end".to_owned() } else { format!("`{text}`") };
        Error::new(offset, format!("expected {wanted}, and found {found}"))
    }

    fn name(&mut self) -> Result<&'a str, Error> {
        let name = self.next().is_name().then(|| self.next().text);
        name.inspect(|_| self.position += 1).ok_or_else(|| self.unexpected("a name"))
    }

    /// Reads operands for as long as the operators between them bind at least this tightly.
    fn expression(&mut self, least: u16) -> Result<Typed, Error> {
        if self.nesting == MAX_DEPTH {
            return Err(Error::new(self.next().offset, TOO_DEEP));
        }
        self.nesting += 1;
        let expression = match least {
            0 if self.eat("let") => self.definition(),
            0 => self.operators(0).and_then(|condition| self.choice(condition)),
            _ => self.operators(least),
        };
        self.nesting -= 1;
        expression
    }

    /// `let NAME = VALUE; BODY`
    fn definition(&mut self) -> Result<Typed, Error> {
        let (at, name) = (self.next().offset, self.name()?);
        self.expect("=")?;
        let value = self.expression(0)?;
        self.expect(";")?;
        let body = self.with_variable(name, value.kind)?;
        Typed::definition(value, body).map_err(located(at))
    }

    fn with_variable(&mut self, name: &'a str, kind: Type) -> Result<Typed, Error> {
        self.variables.push((name, kind));
        let body = self.expression(0);
        self.variables.pop();
        body
    }

    /// `CONDITION ? A : B`, in which A may be left out.
    fn choice(&mut self, condition: Typed) -> Result<Typed, Error> {
        let at = self.next().offset;
        if !self.eat("?") {
            return Ok(condition);
        }
        let first = match self.next().text {
            ":" => Typed::constant(Value::Bool(true)),
            _ => self.expression(0)?,
        };
        self.expect(":")?;
        Typed::choice(condition, first, self.expression(0)?).map_err(located(at))
    }

    fn operators(&mut self, least: u16) -> Result<Typed, Error> {
        let mut left = self.operand()?;
        while let Some(own) = precedence(self.next().text).filter(|&own| own >= least) {
            let is_negated = self.eat("not");
            let Token { offset, text: operator, .. } = *self.next();
            if is_negated && !NEGATABLE.contains(&operator) {
                return Err(
                    self.unexpected("`in`, `matches`, `contains`, `startsWith` or `endsWith`")
                );
            }
            self.position += 1;
            left = if operator == "|" {
                self.call(Some(left))?
            } else {
                let mut right =
                    self.expression(if own == POWER_PRECEDENCE { own } else { own + 1 })?;
                comparisons::check(operator, &mut left, &mut right, &mut self.notes.warnings);
                match ORDERINGS.contains(&operator) && ORDERINGS.contains(&self.next().text) {
                    true => self.between(left, operator, right)?,
                    false => Typed::binary(operator, left, right).map_err(located(offset))?,
                }
            };
            if is_negated {
                left = Typed::call("not", vec![left]).map_err(located(offset))?;
            }
        }
        Ok(left)
    }

    /// The rest of `A < B < C`.
    fn between(&mut self, low: Typed, first: &str, middle: Typed) -> Result<Typed, Error> {
        let Token { offset, text: second, .. } = *self.next();
        self.position += 1;
        let (slot, kind) = (self.variables.len(), middle.kind);
        let high = self.expression(precedence(second).unwrap_or_default() + 1)?;
        // Each operand is evaluated once, into a variable that the two comparisons read.
        let (low_kind, high_kind) = (low.kind, high.kind);
        let operands = Typed::list(vec![low, middle, high]);
        let nth = |index, kind| -> Result<Typed, String> {
            let index = Typed::constant(Value::Int(index));
            Ok(Typed { kind, ..Typed::call("[]", vec![Typed::variable(slot, Type::Any), index])? })
        };
        let both = || -> Result<Typed, String> {
            let lower = Typed::binary(first, nth(0, low_kind)?, nth(1, kind)?)?;
            let upper = Typed::binary(second, nth(1, kind)?, nth(2, high_kind)?)?;
            Typed::definition(operands?, Typed::binary("and", lower, upper)?)
        };
        both().map_err(located(offset))
    }

    fn operand(&mut self) -> Result<Typed, Error> {
        let Token { offset, text, .. } = *self.next();
        let (name, least) = match text {
            "not" | "!" => ("not", NOT_PRECEDENCE),
            "-" | "+" => (text, SIGN_PRECEDENCE),
            _ => return self.primary().and_then(|value| self.subscripts(value)),
        };
        self.position += 1;
        Typed::call(name, vec![self.expression(least)?]).map_err(located(offset))
    }

    fn primary(&mut self) -> Result<Typed, Error> {
        let Token { offset, text, .. } = *self.next();
        if let Some(value) = self.next().literal.clone() {
            self.position += 1;
            Ok(Typed::constant(value))
        } else if let Some(slot) = self.variables.iter().rposition(|(name, _)| *name == text) {
            self.position += 1;
            Ok(Typed::variable(slot, self.variables[slot].1))
        } else if self.eat("(") {
            self.expression(0).and_then(|inner| self.expect(")").map(|()| inner))
        } else if self.eat("[") {
            Typed::list(self.items("]")?).map_err(located(offset))
        } else if self.next().is_name() {
            self.call(None)
        } else {
            Err(self.unexpected("a value"))
        }
    }

    /// `VALUE[INDEX]` and `VALUE[FROM:TO]`
    fn subscripts(&mut self, mut value: Typed) -> Result<Typed, Error> {
        while self.eat("[") {
            let at = self.next().offset;
            let bound = |this: &mut Self, end, default| match this.next().text == end {
                true => Ok(Typed::constant(Value::Int(default))),
                false => this.expression(0),
            };
            let from = bound(self, ":", 0)?;
            let subscripted = match self.eat(":") {
                true => Typed::call("[:]", vec![value, from, bound(self, "]", i64::MAX)?]),
                false => Typed::call("[]", vec![value, from]),
            };
            value = subscripted.map_err(located(at))?;
            self.expect("]")?;
        }
        Ok(value)
    }

    fn items(&mut self, end: &str) -> Result<Vec<Typed>, Error> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(self.expression(0)?);
            if !self.eat(",") {
                self.expect(end)?;
                break;
            }
        }
        Ok(items)
    }

    /// `NAME(ARGUMENTS)`, after any value that is piped into it.
    fn call(&mut self, piped: Option<Typed>) -> Result<Typed, Error> {
        let (at, name) = (self.next().offset, self.name()?);
        let iteration = Iteration::named(name);
        if !self.eat("(") || iteration.is_none() && functions::named(name).is_none() {
            return Err(unknown_name(at, name));
        }
        let Some(iteration) = iteration else {
            let arguments = Vec::from_iter(piped.into_iter().chain(self.items(")")?));
            self.notes.add_call(name, &arguments);
            return Typed::call(name, arguments).map_err(located(at));
        };
        let list = match piped {
            Some(list) => list,
            None => self.expression(0).and_then(|list| self.expect(",").map(|()| list))?,
        };
        let has_braces = self.eat("{");
        let body = self.with_variable(ELEMENT, list.kind.element())?;
        if has_braces {
            self.expect("}")?;
        }
        self.expect(")")?;
        Typed::iteration(iteration, list, body).map_err(located(at))
    }
}

fn located(offset: usize) -> impl Fn(String) -> Error {
    move |message| Error::new(offset, message)
}

fn unknown_name(offset: usize, name: &str) -> Error {
    let help = match functions::named(name) {
        Some(_) => format!("it is a function: write {name}()"),
        None => {
            "put strings in single quotes; the manual's page on `view` lists the functions".into()
        }
    };
    Error { help: Some(help), ..Error::new(offset, format!("unknown name `{name}`")) }
}
