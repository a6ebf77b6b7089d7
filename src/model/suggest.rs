//! "Did you mean" for mistyped names.

/// Longer words are no typing mistake, and comparing them takes quadratic time.
const LONGEST: usize = 256;

/// The known name that `word` is most likely a typo of, ignoring case.
pub fn nearest<S: AsRef<str>>(word: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    if word.len() > LONGEST {
        return None;
    }
    let word = word.to_lowercase();
    let length = word.chars().count();
    let allowed = (length / 3).clamp(1, 3);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        match strsim::osa_distance(&word, &name) {
            // A word must keep some of its letters, or one letter would match any other.
            edits if edits <= allowed && edits < length => Some(edits),
            edits => (length >= 3 && name.starts_with(&word)).then_some(edits),
        }
    };
    let near = known.into_iter().filter_map(|name| Some((distance(name.as_ref())?, name)));
    near.min_by_key(|(edits, _)| *edits).map(|(_, name)| name)
}

/// The end of a message about an unknown word: a question, or nothing if no name is near.
pub fn hint<S: AsRef<str>>(word: &str, known: impl IntoIterator<Item = S>) -> Option<String> {
    nearest(word, known).map(|name| format!("did you mean {}?", name.as_ref()))
}
