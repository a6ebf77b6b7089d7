//! Markup that is safe by construction: only `html!` makes it, and escapes every value that is not
//! markup already.

use std::fmt::Display;

#[derive(Clone, Default)]
pub struct Html(String);

/// Like `format!`. A value in an attribute must stand in quotes.
macro_rules! html {
    ($template:literal $(, $value:expr)* $(,)?) => {
        // `concat!` keeps the template from capturing variables, which would pass unescaped.
        $crate::monitor::page::html::Html::trusted(format!(
            concat!($template) $(, $crate::monitor::page::html::ToHtml::to_html(&$value))*
        ))
    };
}
pub(super) use html;

impl Html {
    pub fn trusted(markup: String) -> Self {
        Self(markup)
    }

    pub fn into_string(self) -> String {
        self.0
    }

    pub fn when(condition: bool, markup: impl FnOnce() -> Self) -> Self {
        if condition { markup() } else { Self::default() }
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

pub trait ToHtml {
    fn to_html(&self) -> String;
}

impl ToHtml for Html {
    fn to_html(&self) -> String {
        self.0.clone()
    }
}

impl<T: Display> ToHtml for T {
    fn to_html(&self) -> String {
        let mut markup = String::new();
        for character in self.to_string().chars() {
            match character {
                '&' => markup += "&amp;",
                '<' => markup += "&lt;",
                '>' => markup += "&gt;",
                '"' => markup += "&quot;",
                '\'' => markup += "&#39;",
                // Unseen, these would reorder or hide the text around them.
                '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => {
                    markup.extend(character.escape_unicode());
                }
                _ if character.is_control() => markup.extend(character.escape_unicode()),
                _ => markup.push(character),
            }
        }
        markup
    }
}
