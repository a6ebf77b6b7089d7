//! Operators and parentheses. `SKIP` and `WHILE` bind tightest, then `AND`, then `OR`. As in
//! HBase, a run of one operator is one list, and a list in parentheses stays a list of its own.

use super::arguments::Argument;
use super::error::{Problem, Result, excerpt};
use super::filters::Form;
use crate::Filter;
use crate::limits::{MAX_FILTER_DEPTH, MAX_FILTER_NODES};
use crate::model::suggest::hint;

pub fn filter(text: &[u8]) -> Result<Filter> {
    let mut parser = Parser { text, at: 0, nodes: 0, parentheses: 0, wrappers: 0 };
    let tree = parser.one_of()?;
    match parser.peek() {
        None => Ok(tree.filter),
        Some(b')') => Err(parser.problem("this ')' closes nothing")),
        Some(_) => Err(parser.no_operator("AND or OR")),
    }
}

struct Tree {
    filter: Filter,
    depth: usize,
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    nodes: usize,
    /// How many parentheses are open. Together with `wrappers`, it bounds the recursion.
    parentheses: usize,
    /// How many `SKIP`s and `WHILE`s still wait for their filter.
    wrappers: usize,
}

impl<'a> Parser<'a> {
    fn one_of(&mut self) -> Result<Tree> {
        self.list(b"OR", Self::all_of, Filter::OneOf)
    }

    fn all_of(&mut self) -> Result<Tree> {
        self.list(b"AND", Self::operand, Filter::AllOf)
    }

    fn list(
        &mut self,
        operator: &[u8],
        item: fn(&mut Self) -> Result<Tree>,
        make: fn(Vec<Filter>) -> Filter,
    ) -> Result<Tree> {
        let first = item(self)?;
        if self.word() != operator {
            return Ok(first);
        }
        let (at, mut depth, mut filters) = (self.at, first.depth, vec![first.filter]);
        while self.word() == operator {
            self.at += operator.len();
            let next = item(self)?;
            depth = depth.max(next.depth);
            filters.push(next.filter);
        }
        self.node(at, make(filters), depth)
    }

    fn operand(&mut self) -> Result<Tree> {
        let word = self.word();
        match word {
            b"SKIP" => self.wrapped(word, Filter::Skip),
            b"WHILE" => self.wrapped(word, Filter::WhileMatch),
            b"" if self.peek() == Some(b'(') => self.parenthesized(),
            b"" | b"AND" | b"OR" => Err(self.expected("a filter")),
            _ => self.call(word),
        }
    }

    fn wrapped(&mut self, operator: &[u8], make: fn(Box<Filter>) -> Filter) -> Result<Tree> {
        let at = self.at;
        if self.wrappers == MAX_FILTER_DEPTH {
            return Err(too_deep(at));
        }
        self.at += operator.len();
        self.wrappers += 1;
        let inner = self.operand()?;
        self.wrappers -= 1;
        self.node(at, make(Box::new(inner.filter)), inner.depth)
    }

    fn parenthesized(&mut self) -> Result<Tree> {
        let open = self.at;
        if self.parentheses == MAX_FILTER_DEPTH {
            return Err(too_deep(open));
        }
        self.at += 1;
        self.parentheses += 1;
        let inner = self.one_of()?;
        self.parentheses -= 1;
        match self.peek() {
            Some(b')') => self.at += 1,
            Some(_) => return Err(self.no_operator("AND, OR or ')'")),
            None => return Err(unclosed(open)),
        }
        Ok(inner)
    }

    fn call(&mut self, name: &[u8]) -> Result<Tree> {
        let at = self.at;
        let form = Form::named(name, at)?;
        self.at += name.len();
        if self.peek() != Some(b'(') {
            return Err(self.expected(&format!("'(' after {}", form.name)));
        }
        let filter = form.build(&self.arguments()?, at)?;
        self.node(at, filter, 0)
    }

    /// As in HBase, any run of commas and spaces separates two arguments.
    fn arguments(&mut self) -> Result<Vec<Argument<'a>>> {
        let ends_argument = |byte: u8| byte.is_ascii_whitespace() || b",)".contains(&byte);
        let (open, mut arguments) = (self.at, Vec::new());
        self.at += 1;
        loop {
            let length = match self.peek().ok_or_else(|| unclosed(open))? {
                b')' => break,
                b',' => {
                    self.at += 1;
                    continue;
                }
                b'\'' => self.quoted_length()?,
                _ => self.run(|byte| !ends_argument(byte)).len(),
            };
            arguments.push(Argument::new(&self.text[self.at..][..length], self.at));
            self.at += length;
            if self.text.get(self.at).is_some_and(|&next| !ends_argument(next)) {
                return Err(self.problem("expected ',' or ')'; a quote in a string is written ''"));
            }
        }
        self.at += 1;
        Ok(arguments)
    }

    /// The length of the string that starts here, with its quotes.
    fn quoted_length(&self) -> Result<usize> {
        let (rest, mut length) = (&self.text[self.at..], 0);
        // A doubled quote is two strings with nothing between them.
        while rest.get(length) == Some(&b'\'') {
            let inside = rest[length + 1..].iter().position(|&byte| byte == b'\'');
            length += 2 + inside.ok_or_else(|| self.problem("this string has no closing '"))?;
        }
        Ok(length)
    }

    /// Makes a node whose deepest child has the depth `below`, and checks the limits on parts and
    /// depth.
    fn node(&mut self, at: usize, filter: Filter, below: usize) -> Result<Tree> {
        self.nodes += 1;
        if self.nodes > MAX_FILTER_NODES {
            return Err(Problem::new(at, format!("it has more than {MAX_FILTER_NODES} parts")));
        }
        if below == MAX_FILTER_DEPTH {
            return Err(too_deep(at));
        }
        Ok(Tree { filter, depth: below + 1 })
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        self.at += self.run(|byte| byte.is_ascii_whitespace()).len();
        self.text.get(self.at).copied()
    }

    /// The word that comes next, without consuming it. It is empty if something else comes next.
    fn word(&mut self) -> &'a [u8] {
        self.peek();
        self.run(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }

    fn run(&self, belongs: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        &rest[..rest.iter().take_while(|&&byte| belongs(byte)).count()]
    }

    fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.at, message)
    }

    fn expected(&self, wanted: &str) -> Problem {
        self.problem(format!("expected {wanted}, found {}", self.found()))
    }

    fn no_operator(&mut self, wanted: &str) -> Problem {
        let word = match self.peek() {
            Some(b'&') => "AND".into(),
            Some(b'|') => "OR".into(),
            _ => excerpt(self.word()),
        };
        match hint(&word, ["AND", "OR"]) {
            Some(hint) => {
                self.problem(format!("expected {wanted}, found {}; {hint}", self.found()))
            }
            None => self.expected(wanted),
        }
    }

    fn found(&self) -> String {
        match self.run(|byte| !byte.is_ascii_whitespace()) {
            b"" => "the end".into(),
            found => excerpt(found),
        }
    }
}

fn too_deep(at: usize) -> Problem {
    Problem::new(at, format!("it is nested more than {MAX_FILTER_DEPTH} deep"))
}

fn unclosed(at: usize) -> Problem {
    Problem::new(at, "this '(' is never closed")
}
