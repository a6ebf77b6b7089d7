//! Parts of what an import shows its user.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// The start of a field, short enough for a message.
pub fn excerpt(field: &str) -> String {
    match field.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &field[..end]),
        None => field.into(),
    }
}

/// The names of the columns in quotes, or the first of them if there are many.
pub fn list_columns<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    const SHOWN: usize = 30;
    let quote = |name| format!("{:?}", excerpt(name));
    let mut shown: Vec<_> = names.by_ref().take(SHOWN).map(quote).collect();
    shown.extend(names.next().map(|_| "…".into()));
    shown.join(", ")
}

/// A bar on standard error, which is drawn only if that is a terminal.
pub fn progress_bar(length: Option<u64>, template: &str) -> ProgressBar {
    ProgressBar::with_draw_target(length, ProgressDrawTarget::stderr())
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
