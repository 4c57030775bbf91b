//! The values of expressions, and their types.

use std::cmp::Ordering;
use std::fmt;

#[derive(Clone, Debug)]
pub enum Value {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Value>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Not known until a query comes.
    Any,
    Bool,
    Int,
    Float,
    Text,
    List(&'static Type),
}

impl Value {
    pub fn bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    pub fn float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(*value) } else { Some(self.int()? as f64) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(value) = self { Some(value) } else { None }
    }

    pub fn list(&self) -> Option<&[Self]> {
        if let Self::List(values) = self { Some(values) } else { None }
    }

    /// About the bytes that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::List(values) => values.iter().map(Self::size).sum(),
                Self::Nil | Self::Bool(_) | Self::Int(_) | Self::Float(_) => 0,
            }
    }

    /// Only numbers and strings have an order.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            _ => self.float()?.partial_cmp(&other.float()?),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nil, Self::Nil) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("<nil>"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
            Self::List(values) => {
                write!(f, "[{}]", Vec::from_iter(values.iter().map(Self::to_string)).join(" "))
            }
        }
    }
}

impl Type {
    pub fn list_of(self) -> Self {
        Self::List(match self {
            Self::Int => &Self::Int,
            Self::Text => &Self::Text,
            Self::Any | Self::Bool | Self::Float | Self::List(_) => &Self::Any,
        })
    }

    pub fn element(self) -> Self {
        if let Self::List(element) = self { *element } else { Self::Any }
    }

    /// The type of a value that may have either.
    pub fn or(self, other: Self) -> Self {
        if self == other { self } else { Self::Any }
    }

    /// Whether every value of this type will do where `wanted` is wanted.
    pub fn is(self, wanted: Self) -> bool {
        match (self, wanted) {
            (_, Self::Any) | (Self::Int, Self::Float) => true,
            (Self::List(own), Self::List(wanted)) => own.is(*wanted),
            _ => self == wanted,
        }
    }

    /// Whether some value of this type will.
    pub fn may_be(self, wanted: Self) -> bool {
        match (self, wanted) {
            (Self::List(own), Self::List(wanted)) => own.may_be(*wanted),
            _ => self == Self::Any || self.is(wanted),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Bool => f.write_str("bool"),
            Self::Int => f.write_str("int"),
            Self::Float => f.write_str("float"),
            Self::Text => f.write_str("string"),
            Self::List(element) => write!(f, "[]{element}"),
        }
    }
}
