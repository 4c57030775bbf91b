//! Putting expressions together from parts whose types fit.

use ipnet::IpNet;

use super::evaluate::{Iteration, Node};
use super::functions;
use super::value::{Type, Value};

/// Bounds the recursion in reading and evaluating an expression.
pub const MAX_DEPTH: usize = 64;
pub const TOO_DEEP: &str = "the expression is nested too deeply";

pub struct Typed {
    pub node: Node,
    pub kind: Type,
    pub depth: usize,
}

/// What is worth telling about an expression that is valid.
#[derive(Default)]
pub struct Notes {
    pub warnings: Vec<String>,
    /// The metadata labels that it reads.
    pub labels: Vec<String>,
}

impl Notes {
    pub fn add_call(&mut self, name: &str, arguments: &[Typed]) {
        match (name, arguments.last().and_then(Typed::as_text)) {
            ("metadata", Some(label)) => self.labels.push(label.to_owned()),
            ("incidr", Some(network)) if network.parse::<IpNet>().is_err() => {
                self.warnings.push(format!("`{network}` is not a network such as 192.0.2.0/24"));
            }
            _ => {}
        }
    }
}

type Checked = Result<Typed, String>;

fn nodes(parts: Vec<Typed>) -> Vec<Node> {
    parts.into_iter().map(|part| part.node).collect()
}

/// The depth of an expression with these parts.
fn depth_over<'a>(parts: impl IntoIterator<Item = &'a Typed>) -> Result<usize, String> {
    let deepest = parts.into_iter().map(|part| part.depth).max().unwrap_or(0);
    if deepest < MAX_DEPTH { Ok(deepest + 1) } else { Err(TOO_DEEP.into()) }
}

impl Typed {
    pub fn constant(value: Value) -> Self {
        let kind = match value {
            Value::Bool(_) => Type::Bool,
            Value::Int(_) => Type::Int,
            Value::Float(_) => Type::Float,
            Value::Text(_) => Type::Text,
            Value::Nil | Value::List(_) => Type::Any,
        };
        Self { node: Node::Constant(value), kind, depth: 0 }
    }

    pub fn variable(slot: usize, kind: Type) -> Self {
        Self { node: Node::Variable(slot), kind, depth: 0 }
    }

    fn as_constant(&self) -> Option<&Value> {
        if let Node::Constant(value) = &self.node { Some(value) } else { None }
    }

    fn as_text(&self) -> Option<&str> {
        self.as_constant()?.text()
    }

    fn require(&self, wanted: Type, by: &str) -> Result<(), String> {
        let message = || format!("`{by}` takes {wanted}, not {}", self.kind);
        self.kind.may_be(wanted).then_some(()).ok_or_else(message)
    }

    pub fn list(items: Vec<Self>) -> Checked {
        let element = items.iter().map(|item| item.kind).reduce(Type::or).unwrap_or(Type::Any);
        let depth = depth_over(&items)?;
        let node = match items.iter().map(|item| item.as_constant().cloned()).collect() {
            Some(values) => Node::Constant(Value::List(values)),
            None => Node::List(nodes(items)),
        };
        Ok(Self { node, kind: element.list_of(), depth })
    }

    /// A function or an operator, applied to values.
    pub fn call(name: &str, arguments: Vec<Self>) -> Checked {
        let function = functions::named(name).ok_or_else(|| format!("unknown name `{name}`"))?;
        let kinds = Vec::from_iter(arguments.iter().map(|argument| argument.kind));
        let kind = function.result_for(&kinds).ok_or_else(|| {
            let given = Vec::from_iter(kinds.iter().map(Type::to_string)).join(", ");
            format!("`{name}` cannot take ({given})")
        })?;
        let depth = depth_over(&arguments)?;
        Ok(Self { node: Node::Call(function, nodes(arguments)), kind, depth })
    }

    pub fn binary(operator: &str, left: Self, right: Self) -> Checked {
        match (operator, right) {
            ("and" | "&&", right) => left.join(operator, right, false),
            ("or" | "||", right) => left.join(operator, right, true),
            ("matches", right) => {
                left.require(Type::Text, operator)?;
                // Compiling one for each query would let clients use up the processor.
                let pattern =
                    right.as_text().ok_or("`matches` takes a fixed string on its right")?;
                let regex = pattern
                    .parse()
                    .map_err(|error| format!("`{pattern}` is not a regular expression: {error}"))?;
                let depth = depth_over([&left])?;
                Ok(Self {
                    node: Node::Matches(Box::new(left.node), regex),
                    kind: Type::Bool,
                    depth,
                })
            }
            // A range that is only searched need not be made.
            ("in", Self { node: Node::Call(function, mut bounds), depth, .. })
                if function.name == ".." =>
            {
                left.require(Type::Float, "in a range")?;
                let depth = depth.max(depth_over([&left])?);
                bounds.push(left.node);
                Ok(Self { node: Node::Call(&functions::IN_RANGE, bounds), kind: Type::Bool, depth })
            }
            (_, right) => {
                Self::call(if operator == "^" { "**" } else { operator }, vec![left, right])
            }
        }
    }

    /// A chain of one logical operator is a single node, so it may have any length.
    fn join(self, operator: &str, right: Self, stop_at: bool) -> Checked {
        self.require(Type::Bool, operator)?;
        right.require(Type::Bool, operator)?;
        let (mut terms, depth) = match self.node {
            Node::Logic { terms, stop_at: own } if own == stop_at => (terms, self.depth),
            _ => {
                let depth = depth_over([&self])?;
                (vec![self.node], depth)
            }
        };
        let depth = depth.max(depth_over([&right])?);
        terms.push(right.node);
        Ok(Self { node: Node::Logic { terms, stop_at }, kind: Type::Bool, depth })
    }

    pub fn choice(condition: Self, first: Self, second: Self) -> Checked {
        condition.require(Type::Bool, "?")?;
        let (depth, kind) =
            (depth_over([&condition, &first, &second])?, first.kind.or(second.kind));
        let node = Node::Choice(Box::new([condition.node, first.node, second.node]));
        Ok(Self { node, kind, depth })
    }

    pub fn definition(value: Self, body: Self) -> Checked {
        let (depth, kind) = (depth_over([&value, &body])?, body.kind);
        Ok(Self { node: Node::Definition(Box::new([value.node, body.node])), kind, depth })
    }

    pub fn iteration(iteration: Iteration, list: Self, body: Self) -> Checked {
        list.require(Type::Any.list_of(), iteration.name())?;
        if iteration != Iteration::Map {
            body.require(Type::Bool, iteration.name())?;
        }
        let kind = match iteration {
            Iteration::All | Iteration::Any | Iteration::None | Iteration::One => Type::Bool,
            Iteration::Count => Type::Int,
            Iteration::Filter => list.kind,
            Iteration::Map => body.kind.list_of(),
        };
        let depth = depth_over([&list, &body])?;
        Ok(Self { node: Node::Iteration(iteration, Box::new([list.node, body.node])), kind, depth })
    }
}
