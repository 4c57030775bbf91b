//! Evaluating an expression for a query, with bounded work.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::functions::Function;
use super::value::Value;
use crate::chain::Request;
use crate::plugins::common::go_regex::Regex;
use crate::plugins::metadata::Metadata;

/// The bytes of values that one evaluation may make or read.
pub const BUDGET: usize = 4 << 20;

pub enum Node {
    Constant(Value),
    /// By its position among the variables in scope.
    Variable(usize),
    List(Vec<Node>),
    Call(&'static Function, Vec<Node>),
    /// `and` stops at the first term that is false, and `or` at the first that is true.
    Logic {
        terms: Vec<Node>,
        stop_at: bool,
    },
    /// A condition and its two outcomes.
    Choice(Box<[Node; 3]>),
    Matches(Box<Node>, Regex),
    /// A variable's value, and the expression that uses it.
    Definition(Box<[Node; 2]>),
    /// A list, and the expression to evaluate for each element.
    Iteration(Iteration, Box<[Node; 2]>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Iteration {
    All,
    Any,
    None,
    One,
    Count,
    Filter,
    Map,
}

impl Iteration {
    pub fn named(name: &str) -> Option<Self> {
        let all =
            [Self::All, Self::Any, Self::None, Self::One, Self::Count, Self::Filter, Self::Map];
        all.into_iter().find(|iteration| iteration.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Any => "any",
            Self::None => "none",
            Self::One => "one",
            Self::Count => "count",
            Self::Filter => "filter",
            Self::Map => "map",
        }
    }
}

pub struct Context<'a> {
    pub request: &'a Request<'a>,
    pub metadata: &'a Metadata,
}

impl Node {
    /// An expression that fails, or gives anything but `true`, does not hold.
    pub fn holds(&self, context: &Context<'_>) -> bool {
        Evaluation { context, variables: Vec::new(), budget: BUDGET }.truth(self) == Some(true)
    }
}

struct Evaluation<'a> {
    context: &'a Context<'a>,
    variables: Vec<Cow<'a, Value>>,
    budget: usize,
}

impl<'a> Evaluation<'a> {
    fn truth(&mut self, node: &'a Node) -> Option<bool> {
        self.value(node)?.bool()
    }

    /// `None` if the evaluation has failed.
    fn value(&mut self, node: &'a Node) -> Option<Cow<'a, Value>> {
        let value = match node {
            Node::Constant(value) => Cow::Borrowed(value),
            Node::Variable(slot) => self.variables.get(*slot)?.clone(),
            Node::List(items) => {
                let values = items.iter().map(|item| self.value(item).map(Cow::into_owned));
                Cow::Owned(Value::List(values.collect::<Option<_>>()?))
            }
            Node::Call(function, arguments) => {
                let values: SmallVec<[_; 3]> =
                    arguments.iter().map(|it| self.value(it)).collect::<Option<_>>()?;
                Cow::Owned((function.run)(&values, self.context)?)
            }
            Node::Logic { terms, stop_at } => {
                let mut truths = terms.iter().map(|term| self.truth(term));
                let decisive = truths.find(|truth| *truth != Some(!stop_at));
                Cow::Owned(Value::Bool(decisive.unwrap_or(Some(!stop_at))?))
            }
            Node::Choice(parts) => {
                let chosen = if self.truth(&parts[0])? { &parts[1] } else { &parts[2] };
                self.value(chosen)?
            }
            Node::Matches(text, regex) => {
                Cow::Owned(Value::Bool(regex.is_match(self.value(text)?.text()?)))
            }
            Node::Definition(parts) => {
                let value = self.value(&parts[0])?;
                self.with_variable(value, &parts[1])?
            }
            Node::Iteration(iteration, parts) => {
                Cow::Owned(self.iterate(*iteration, &parts[0], &parts[1])?)
            }
        };
        self.budget = self.budget.checked_sub(value.size())?;
        Some(value)
    }

    fn with_variable(&mut self, value: Cow<'a, Value>, body: &'a Node) -> Option<Cow<'a, Value>> {
        self.variables.push(value);
        let result = self.value(body);
        self.variables.pop();
        result
    }

    fn iterate(&mut self, iteration: Iteration, list: &'a Node, body: &'a Node) -> Option<Value> {
        let (list, mut kept) = (self.value(list)?, Vec::new());
        for element in list.list()? {
            let result = self.with_variable(Cow::Owned(element.clone()), body)?;
            match (iteration, result.bool()) {
                (Iteration::Map, _) => kept.push(result.into_owned()),
                (_, None) => return None,
                (Iteration::Any, Some(true)) => return Some(Value::Bool(true)),
                (Iteration::All, Some(false)) | (Iteration::None, Some(true)) => {
                    return Some(Value::Bool(false));
                }
                (_, Some(true)) => kept.push(element.clone()),
                (_, Some(false)) => {}
            }
        }
        Some(match iteration {
            Iteration::All | Iteration::None => Value::Bool(true),
            Iteration::Any => Value::Bool(false),
            Iteration::One => Value::Bool(kept.len() == 1),
            Iteration::Count => Value::Int(kept.len() as i64),
            Iteration::Filter | Iteration::Map => Value::List(kept),
        })
    }
}
