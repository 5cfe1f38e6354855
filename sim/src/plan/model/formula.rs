//! The formulas in which a family says how its config.json gives each size. docs/families.md lists the syntax.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const MAX_BYTES: usize = 1024;
const MAX_NESTING: u32 = 32;

#[derive(Clone, Debug)]
pub struct Formula {
    text: String,
    pub term: Term,
}

#[derive(Clone, Debug)]
pub enum Term {
    Number(f64),
    Flag(bool),
    Text(String),
    /// A key of the config, or one of the words that `Scope` gives a meaning.
    Key(String),
    /// Another size of the same family, written `$name`.
    Size(String),
    Field(Box<Term>, String),
    Index(Box<[Term; 2]>),
    Call(Function, Box<Term>),
    Binary(Operator, Box<[Term; 2]>),
    /// The condition and its two results.
    If(Box<[Term; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Not,
    Length,
    Floor,
    Ceiling,
    /// Whether the file has the key, even as null.
    Stated,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    Otherwise,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// From the loosest to the tightest.
const OPERATORS: [&[(&str, Operator)]; 6] = {
    use Operator::*;
    [
        &[("or", Or)],
        &[("and", And)],
        &[("==", Equal), ("!=", Unequal), ("<=", AtMost), (">=", AtLeast), ("<", Less), (">", Greater), ("in", In)],
        &[("??", Otherwise)],
        &[("+", Add), ("-", Subtract)],
        &[("*", Multiply), ("/", Divide), ("%", Remainder)],
    ]
};
/// `not` binds as in Python: more loosely than a comparison.
const COMPARISONS: usize = 2;
const FUNCTIONS: [(&str, Function); 5] = [
    ("len", Function::Length),
    ("floor", Function::Floor),
    ("ceil", Function::Ceiling),
    ("stated", Function::Stated),
    ("refuse", Function::Refuse),
];

impl Formula {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a formula may have at most {MAX_BYTES} bytes"));
        }
        let mut parser = Parser { rest: text, nesting: 0 };
        let term = parser.term()?;
        match parser.rest.trim() {
            "" => Ok(Self { text: text.to_owned(), term }),
            _ => Err(parser.expected("an operator")),
        }
    }
}

impl Term {
    /// Whether `test` holds for this term or for any inside it.
    pub fn any(&self, test: &impl Fn(&Term) -> bool) -> bool {
        test(self)
            || match self {
                Self::Field(inner, _) | Self::Call(_, inner) => inner.any(test),
                Self::Index(parts) | Self::Binary(_, parts) => parts.iter().any(|part| part.any(test)),
                Self::If(parts) => parts.iter().any(|part| part.any(test)),
                _ => false,
            }
    }
}

struct Parser<'a> {
    rest: &'a str,
    nesting: u32,
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> Parser<'a> {
    fn term(&mut self) -> Result<Term, String> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(format!("a formula nests at most {MAX_NESTING} deep"));
        }
        let term = if self.take("if") {
            let parts = [self.term_before("then")?, self.term_before("else")?, self.term()?];
            Term::If(Box::new(parts))
        } else {
            self.binary(0)?
        };
        self.nesting -= 1;
        Ok(term)
    }

    fn term_before(&mut self, token: &str) -> Result<Term, String> {
        let term = self.term()?;
        if self.take(token) { Ok(term) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn binary(&mut self, level: usize) -> Result<Term, String> {
        let Some(operators) = OPERATORS.get(level) else { return self.path() };
        let is_negated = level == COMPARISONS && self.take("not");
        let mut left = self.binary(level + 1)?;
        while let Some((_, operator)) = operators.iter().find(|(token, _)| self.take(token)) {
            left = Term::Binary(*operator, Box::new([left, self.binary(level + 1)?]));
        }
        Ok(if is_negated { Term::Call(Function::Not, Box::new(left)) } else { left })
    }

    fn path(&mut self) -> Result<Term, String> {
        let mut term = self.atom()?;
        loop {
            term = if self.take(".") {
                Term::Field(Box::new(term), self.word()?.to_owned())
            } else if self.take("[") {
                Term::Index(Box::new([term, self.term_before("]")?]))
            } else {
                return Ok(term);
            };
        }
    }

    fn atom(&mut self) -> Result<Term, String> {
        if self.take("(") {
            return self.term_before(")");
        }
        if self.take("$") {
            return Ok(Term::Size(self.word()?.to_owned()));
        }
        if self.take("'") {
            let (text, rest) = self.rest.split_once('\'').ok_or_else(|| self.expected("text and a closing quote"))?;
            self.rest = rest;
            return Ok(Term::Text(text.to_owned()));
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            let digits = self.run(|c| c.is_ascii_digit() || c == '.');
            return digits.parse().map(Term::Number).map_err(|_| format!("`{digits}` is not a number"));
        }
        let word = self.word()?;
        if self.take("(") {
            let known = FUNCTIONS.iter().find(|(name, _)| *name == word);
            let names = || FUNCTIONS.map(|(name, _)| name).join(", ");
            let (_, function) = known.ok_or_else(|| format!("`{word}` is none of the functions {}", names()))?;
            return Ok(Term::Call(*function, Box::new(self.term_before(")")?)));
        }
        Ok(word.parse().map_or_else(|_| Term::Key(word.to_owned()), Term::Flag))
    }

    fn word(&mut self) -> Result<&'a str, String> {
        Some(self.run(is_in_word)).filter(|word| !word.is_empty()).ok_or_else(|| self.expected("a name or a number"))
    }

    fn run(&mut self, test: fn(char) -> bool) -> &'a str {
        let (run, rest) = self.rest.split_at(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        run
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let ends = |rest: &&str| !(token.ends_with(is_in_word) && rest.starts_with(is_in_word));
        self.rest.strip_prefix(token).filter(ends).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("the formula needs {what} at its end"),
            rest => format!("the formula needs {what} at `{rest}`"),
        }
    }
}

impl Serialize for Formula {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Formula {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = Formula;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a formula, such as `hidden_size / num_attention_heads`")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Formula, E> {
                Formula::parse(text).map_err(E::custom)
            }
        }

        deserializer.deserialize_string(Text)
    }
}
