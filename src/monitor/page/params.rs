//! The parameters in a page's URL, and links to the same page with others.

use std::collections::BTreeMap;

use hyper::Uri;

use super::html::{Html, html};
use crate::model::{Error, Escaped, Result};

#[derive(Clone, Default)]
pub struct Params(BTreeMap<String, String>);

/// One of a parameter's values: its text in a URL, its label, and what it means.
pub type Choice<T> = (&'static str, &'static str, T);

impl Params {
    pub fn of(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self(pairs.into_owned().filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn table_link(name: &str) -> String {
        format!("table{}", Self::default().with("name", name).link())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut changed = self.clone();
        changed.0.insert(name.into(), value.to_string());
        changed
    }

    pub fn without(&self, names: &[&str]) -> Self {
        let mut changed = self.clone();
        changed.0.retain(|name, _| !names.contains(&name.as_str()));
        changed
    }

    pub fn link(&self) -> String {
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
        )
    }

    /// The hidden inputs that make a form keep these parameters.
    pub fn hidden_fields(&self) -> Html {
        let field =
            |(name, value)| html!("<input type='hidden' name='{}' value='{}'>", name, value);
        self.0.iter().map(field).collect()
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[Choice<T>]) -> Result<Option<T>> {
        let Some(given) = self.get(name) else { return Ok(None) };
        let found = choices.iter().find(|(text, ..)| *text == given).map(|choice| Some(choice.2));
        let texts: Vec<_> = choices.iter().map(|(text, ..)| *text).collect();
        found.ok_or_else(|| invalid(name, &format!("one of {}", texts.join(", ")), given))
    }

    /// The page number from 0, though a URL counts from 1.
    pub fn page(&self) -> Result<Option<usize>> {
        let Some(given) = self.get("page") else { return Ok(None) };
        let page = given.parse().ok().and_then(|page: usize| page.checked_sub(1));
        page.map(Some).ok_or_else(|| invalid("page", "a number from 1 up", given))
    }

    /// Parses a row key written as the page shows it, with `\xNN` for any byte.
    pub fn key(&self, name: &str) -> Option<Vec<u8>> {
        let (mut rest, mut key) = (self.get(name)?.as_bytes(), Vec::new());
        let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
        loop {
            rest = match *rest {
                [b'\\', b'x', high, low, ..]
                    if let Some((high, low)) = digit(high).zip(digit(low)) =>
                {
                    key.push(high << 4 | low);
                    &rest[4..]
                }
                [byte, ..] => {
                    key.push(byte);
                    &rest[1..]
                }
                [] => return Some(key),
            };
        }
    }
}

fn invalid(name: &str, wanted: &str, given: &str) -> Error {
    Error::Invalid(format!("{name} must be {wanted}, not '{}'", Escaped::brief(given.as_bytes())))
}
